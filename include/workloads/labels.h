/* Labels, and the selectors of budgets and of node affinity. All strings are interned. */
#pragma once

#include "decode/message.h"

struct label {
    const char *key, *value;
};

typedef VECTOR(struct label) label_vector;

enum label_operator : uint8_t { LABEL_IN, LABEL_NOT_IN, LABEL_GREATER, LABEL_LESS };

struct label_requirement {
    const char *key;
    VECTOR(const char *) values; /* none for Exists and DoesNotExist */
    enum label_operator relation;
};

/* All of its requirements must hold. */
typedef VECTOR(struct label_requirement) label_selector;

void labels_add(label_vector *labels, const char *key, const char *value);
void labels_decode(label_vector *labels, const K8s__ObjectMeta *metadata);
void labels_release(label_vector *labels);

void selector_add_labels(label_selector *selector, K8s__MapEntry *const *entries, size_t count);
/* `key` replaces that of `expression`. */
void selector_add_expression(label_selector *selector, const char *key,
                             const K8s__Expression *expression);
bool selector_matches(const label_selector *selector, const label_vector *labels);
void selector_release(label_selector *selector);

/* Whether only one label, `key` with `values.items[0]`, satisfies it. */
static inline bool requirement_is_equality(const struct label_requirement *requirement) {
    return requirement->relation == LABEL_IN && requirement->values.count == 1;
}
