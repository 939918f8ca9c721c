#include "pool/node_constraints.h"

#include "base/intern.h"

struct node_affinity affinity_decode(K8s__MapEntry *const *entries, size_t entry_count,
                                     const K8s__NodeSelector *required) {
    struct node_affinity affinity = {.is_required = entry_count || required};
    if (!required) {
        label_selector selector = {};
        selector_add_labels(&selector, entries, entry_count);
        if (selector.count)
            PUSH(affinity.terms, selector);
        return affinity;
    }
    FOR_EACH_IN(item, required->nodeselectorterms, required->n_nodeselectorterms) {
        const K8s__NodeSelector__Term *term = *item;
        if (!term->n_matchexpressions && !term->n_matchfields) /* it matches no node */
            continue;
        label_selector selector = {};
        selector_add_labels(&selector, entries, entry_count);
        FOR_EACH_IN(expression, term->matchexpressions, term->n_matchexpressions)
            selector_add_expression(&selector, (*expression)->key, *expression);
        FOR_EACH_IN(expression, term->matchfields, term->n_matchfields)
            selector_add_expression(&selector, NODE_NAME_KEY, *expression);
        PUSH(affinity.terms, selector);
    }
    return affinity;
}

bool affinity_matches(const struct node_affinity *affinity, const label_vector *labels) {
    FOR_EACH(term, affinity->terms)
        if (selector_matches(term, labels))
            return true;
    return !affinity->is_required;
}

int compare_labels(const void *a, const void *b) {
    const struct label *left = a, *right = b;
    int order = COMPARE((uintptr_t)left->key, (uintptr_t)right->key);
    return order ? order : COMPARE((uintptr_t)left->value, (uintptr_t)right->value);
}

static bool requires_absent_label(const label_selector *term, const label_vector *all_labels) {
    FOR_EACH(requirement, *term) {
        if (!requirement_is_equality(requirement))
            continue;
        struct label label = {.key = requirement->key, .value = *requirement->values.items};
        if (!SEARCH(*all_labels, &label, compare_labels))
            return true;
    }
    return false;
}

bool affinity_may_match(const struct node_affinity *affinity, const label_vector *all_labels) {
    FOR_EACH(term, affinity->terms)
        if (!requires_absent_label(term, all_labels))
            return true;
    return !affinity->is_required;
}

static void append_word(byte_vector *identity, uintptr_t word) {
    APPEND(*identity, &word, sizeof(word));
}

void affinity_append_identity(const struct node_affinity *affinity, byte_vector *identity) {
    append_word(identity, affinity->is_required ? affinity->terms.count : UINTPTR_MAX);
    FOR_EACH(term, affinity->terms) {
        append_word(identity, term->count);
        FOR_EACH(requirement, *term) {
            append_word(identity, (uintptr_t)requirement->key);
            append_word(identity, requirement->relation);
            append_word(identity, requirement->values.count);
            FOR_EACH(value, requirement->values)
                append_word(identity, (uintptr_t)*value);
        }
    }
}

void affinity_release(struct node_affinity *affinity) {
    FOR_EACH(term, affinity->terms)
        selector_release(term);
    RELEASE(affinity->terms);
}

static struct taint make_taint(const char *key, const char *value, const char *effect) {
    return (struct taint){
        .key = intern_string(key), .value = intern_string(value), .effect = intern_string(effect)};
}

static void release_taint(struct taint *taint) {
    intern_release(taint->key);
    intern_release(taint->value);
    intern_release(taint->effect);
}

/* These two follow the condition Ready with a delay. */
static bool mirrors_readiness(const K8s__Node__Taint *taint) {
    return strings_equal(taint->key, "node.kubernetes.io/not-ready") ||
           strings_equal(taint->key, "node.kubernetes.io/unreachable");
}

taint_vector taints_decode(const K8s__Node__Spec *spec) {
    taint_vector taints = {};
    FOR_EACH_IN(taint, spec->taints, spec->n_taints)
        if (!strings_equal((*taint)->effect, "PreferNoSchedule") && !mirrors_readiness(*taint))
            PUSH(taints, make_taint((*taint)->key, (*taint)->value, (*taint)->effect));
    return taints;
}

void taints_release(taint_vector *taints) {
    FOR_EACH(taint, *taints)
        release_taint(taint);
    RELEASE(*taints);
}

toleration_vector tolerations_decode(const K8s__PodDemand__Spec *spec) {
    toleration_vector tolerations = {};
    FOR_EACH_IN(item, spec->tolerations, spec->n_tolerations)
        PUSH(tolerations,
             (struct toleration){.taint = make_taint((*item)->key, (*item)->value, (*item)->effect),
                                 .ignores_value = strings_equal((*item)->operator_, "Exists")});
    return tolerations;
}

static bool tolerates_taint(const toleration_vector *tolerations, const struct taint *taint) {
    FOR_EACH(toleration, *tolerations) {
        const struct taint *pattern = &toleration->taint;
        if ((!*pattern->key || pattern->key == taint->key) &&
            (!*pattern->effect || pattern->effect == taint->effect) &&
            (toleration->ignores_value || pattern->value == taint->value))
            return true;
    }
    return false;
}

bool tolerations_cover(const toleration_vector *tolerations, const taint_vector *taints) {
    FOR_EACH(taint, *taints)
        if (!tolerates_taint(tolerations, taint))
            return false;
    return true;
}

void tolerations_append_identity(const toleration_vector *tolerations, byte_vector *identity) {
    append_word(identity, tolerations->count);
    FOR_EACH(toleration, *tolerations) {
        append_word(identity, (uintptr_t)toleration->taint.key);
        append_word(identity, toleration->ignores_value ? 0 : (uintptr_t)toleration->taint.value);
        append_word(identity, (uintptr_t)toleration->taint.effect);
    }
}

void tolerations_release(toleration_vector *tolerations) {
    FOR_EACH(toleration, *tolerations)
        release_taint(&toleration->taint);
    RELEASE(*tolerations);
}
