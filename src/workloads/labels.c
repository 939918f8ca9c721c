#include "workloads/labels.h"

#include "base/intern.h"

void labels_add(label_vector *labels, const char *key, const char *value) {
    PUSH(*labels, (struct label){.key = intern_string(key), .value = intern_string(value)});
}

void labels_decode(label_vector *labels, const K8s__ObjectMeta *metadata) {
    RESERVE(*labels, metadata->n_labels);
    FOR_EACH_IN(label, metadata->labels, metadata->n_labels)
        labels_add(labels, (*label)->key, (*label)->value);
}

void labels_release(label_vector *labels) {
    FOR_EACH(label, *labels) {
        intern_release(label->key);
        intern_release(label->value);
    }
    RELEASE(*labels);
}

static void add_requirement(label_selector *selector, const char *key, enum label_operator relation,
                            char *const *values, size_t value_count) {
    struct label_requirement requirement = {.key = intern_string(key), .relation = relation};
    FOR_EACH_IN(value, values, value_count)
        PUSH(requirement.values, intern_string(*value));
    PUSH(*selector, requirement);
}

void selector_add_labels(label_selector *selector, K8s__MapEntry *const *entries, size_t count) {
    FOR_EACH_IN(entry, entries, count)
        add_requirement(selector, (*entry)->key, LABEL_IN, &(*entry)->value, 1);
}

static enum label_operator parse_operator(const char *name) {
    if (strings_equal(name, "NotIn") || strings_equal(name, "DoesNotExist"))
        return LABEL_NOT_IN;
    if (strings_equal(name, "Gt"))
        return LABEL_GREATER;
    return strings_equal(name, "Lt") ? LABEL_LESS : LABEL_IN;
}

void selector_add_expression(label_selector *selector, const char *key,
                             const K8s__Expression *expression) {
    add_requirement(selector, key, parse_operator(expression->operator_), expression->values,
                    expression->n_values);
}

/* NULL if `key` is absent. */
static const char *find_value(const label_vector *labels, const char *key) {
    FOR_EACH(label, *labels)
        if (label->key == key)
            return label->value;
    return nullptr;
}

static bool is_among_values(const struct label_requirement *requirement, const char *value) {
    FOR_EACH(candidate, requirement->values)
        if (*candidate == value)
            return true;
    return value && !requirement->values.count;
}

static bool satisfies_requirement(const struct label_requirement *requirement, const char *value) {
    if (requirement->relation == LABEL_IN)
        return is_among_values(requirement, value);
    if (requirement->relation == LABEL_NOT_IN)
        return !is_among_values(requirement, value);
    int64_t number, bound;
    if (!value || requirement->values.count != 1 ||
        integer_parse(value, INT64_MIN, INT64_MAX, &number) < 0 ||
        integer_parse(*requirement->values.items, INT64_MIN, INT64_MAX, &bound) < 0)
        return false;
    return requirement->relation == LABEL_GREATER ? number > bound : number < bound;
}

bool selector_matches(const label_selector *selector, const label_vector *labels) {
    FOR_EACH(requirement, *selector)
        if (!satisfies_requirement(requirement, find_value(labels, requirement->key)))
            return false;
    return true;
}

void selector_release(label_selector *selector) {
    FOR_EACH(requirement, *selector) {
        intern_release(requirement->key);
        FOR_EACH(value, requirement->values)
            intern_release(*value);
        RELEASE(requirement->values);
    }
    RELEASE(*selector);
}
