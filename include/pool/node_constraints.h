/* What limits the nodes on which a Pod may run. All strings are interned. */
#pragma once

#include "workloads/labels.h"

/* The key under which a node's labels hold its name, for matchFields. No real label has it. */
#define NODE_NAME_KEY "(name)"

/* All zero matches every node. Otherwise one of `terms` must match. */
struct node_affinity {
    bool is_required;
    VECTOR(label_selector) terms;
};

struct taint {
    const char *key, *value, *effect;
};

struct toleration {
    struct taint taint; /* an empty key or effect matches all */
    bool ignores_value;
};

typedef VECTOR(struct taint) taint_vector;
typedef VECTOR(struct toleration) toleration_vector;

/* Combines a nodeSelector, if it has entries, with `required`, which may be NULL. */
struct node_affinity affinity_decode(K8s__MapEntry *const *entries, size_t entry_count,
                                     const K8s__NodeSelector *required);
bool affinity_matches(const struct node_affinity *affinity, const label_vector *labels);
/* False if each term requires a label that is not in `all_labels`, sorted by compare_labels(). */
bool affinity_may_match(const struct node_affinity *affinity, const label_vector *all_labels);
/* Appends bytes that are equal for equal affinities, within this process. */
void affinity_append_identity(const struct node_affinity *affinity, byte_vector *identity);
void affinity_release(struct node_affinity *affinity);
int compare_labels(const void *a, const void *b);

/* Only the taints that keep a Pod off a Ready node. */
taint_vector taints_decode(const K8s__Node__Spec *spec);
void taints_release(taint_vector *taints);
toleration_vector tolerations_decode(const K8s__PodDemand__Spec *spec);
bool tolerations_cover(const toleration_vector *tolerations, const taint_vector *taints);
void tolerations_append_identity(const toleration_vector *tolerations, byte_vector *identity);
void tolerations_release(toleration_vector *tolerations);
