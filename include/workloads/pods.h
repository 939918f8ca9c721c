/* What a drain needs to know about a Pod. */
#pragma once

#include "workloads/labels.h"
#include "workloads/model.h"

enum pod_owner : uint8_t {
    OWNER_NONE,
    OWNER_NODE,       /* a mirror Pod, or one of a DaemonSet. A drain leaves it */
    OWNER_JOB,        /* its replacement need not become ready */
    OWNER_REPLICATED, /* any other controller */
};

enum pod_phase : uint8_t { POD_PENDING, POD_RUNNING, POD_FINISHED };

struct pod {
    struct object object;
    struct multimap_link node_link, workload_link;
    const char *namespace; /* interned */
    char *uid;
    label_vector labels;
    address_vector addresses;
    usec created;     /* on the API server's clock, as is `deletion` */
    usec deletion;    /* the end of its grace period, or 0 unless it is terminating */
    usec ready_since; /* when this process first saw it ready, on the wall clock; or 0 */
    enum pod_owner owner;
    enum pod_phase phase;
    bool has_empty_dir;
    bool tolerates_cordon;
    bool is_cluster_dns;
};

typedef VECTOR(const struct pod *) pod_vector;

extern const struct entry_type pod_entry_type;

static inline bool pod_is_available(const struct pod *pod) {
    return pod->ready_since && !pod->deletion && pod->phase != POD_FINISHED;
}

/* NULL for a Pod that is not scheduled. */
static inline const char *pod_get_node_name(const struct pod *pod) {
    return multimap_get_key(&pod->node_link);
}

/* NULL for OWNER_NONE and OWNER_NODE. */
static inline const char *pod_get_workload_key(const struct pod *pod) {
    return multimap_get_key(&pod->workload_link);
}

/* In any namespace. */
static inline bool pod_has_name(const struct pod *pod, const char *name) {
    return strings_equal(strchr(pod->object.key, '/') + 1, name);
}

static inline int compare_workload_keys(const struct pod *left, const struct pod *right) {
    return strcmp(string_or_default(pod_get_workload_key(left), ""),
                  string_or_default(pod_get_workload_key(right), ""));
}
