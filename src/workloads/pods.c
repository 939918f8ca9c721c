#include "workloads/pods.h"

#include "base/intern.h"

#define UNSCHEDULABLE_TAINT "node.kubernetes.io/unschedulable"

/* A Deployment appends the label pod-template-hash to its own name to name a ReplicaSet. Relying on
 * that saves a watch of all ReplicaSets. */
static char *build_workload_key(const K8s__ObjectMeta *metadata, const K8s__OwnerReference *owner) {
    const char *hash = message_get_label(metadata, "pod-template-hash");
    const char *suffix = owner->name ? strrchr(owner->name, '-') : nullptr;
    if (!strings_equal(owner->kind, "ReplicaSet") || !suffix || !strings_equal(suffix + 1, hash))
        return workload_build_key(owner->kind, metadata->namespace_, owner->name);
    AUTO_FREE char *name = format_string("%.*s", (int)(suffix - owner->name), owner->name);
    return workload_build_key("Deployment", metadata->namespace_, name);
}

static void decode_owner(struct workloads *workloads, struct pod *pod,
                         const K8s__ObjectMeta *metadata) {
    const K8s__OwnerReference *owner = message_find_controller(metadata);
    if (message_get_annotation(metadata, "kubernetes.io/config.mirror") ||
        (owner && strings_equal(owner->kind, "DaemonSet"))) {
        pod->owner = OWNER_NODE;
    } else if (owner) {
        pod->owner = strings_equal(owner->kind, "Job") ? OWNER_JOB : OWNER_REPLICATED;
        AUTO_FREE char *key = build_workload_key(metadata, owner);
        multimap_add(&workloads->pods_by_workload, key, &pod->workload_link, pod);
    }
}

static bool tolerates_cordon(const K8s__Toleration *toleration) {
    return strings_equal(string_or_default(toleration->key, UNSCHEDULABLE_TAINT),
                         UNSCHEDULABLE_TAINT) &&
           strings_equal(string_or_default(toleration->effect, "NoSchedule"), "NoSchedule");
}

static void decode_spec(struct workloads *workloads, struct pod *pod, const K8s__Pod__Spec *spec) {
    if (!string_is_empty(spec->nodename))
        multimap_add(&workloads->pods_by_node, spec->nodename, &pod->node_link, pod);
    FOR_EACH_IN(volume, spec->volumes, spec->n_volumes)
        if ((*volume)->volumesource && (*volume)->volumesource->emptydir)
            pod->has_empty_dir = true;
    FOR_EACH_IN(toleration, spec->tolerations, spec->n_tolerations)
        if (tolerates_cordon(*toleration))
            pod->tolerates_cordon = true;
}

static void decode_status(struct pod *pod, const struct pod *previous,
                          const K8s__Pod__State *status) {
    if (strings_equal(status->phase, "Succeeded") || strings_equal(status->phase, "Failed"))
        pod->phase = POD_FINISHED;
    else if (!strings_equal(status->phase, "Pending"))
        pod->phase = POD_RUNNING;
    bool was_ready = previous && previous->ready_since && strings_equal(previous->uid, pod->uid);
    FOR_EACH_IN(condition, status->conditions, status->n_conditions)
        if (strings_equal((*condition)->type, "Ready") &&
            strings_equal((*condition)->status, "True"))
            pod->ready_since = was_ready ? previous->ready_since : get_wall_time();
    FOR_EACH_IN(entry, status->podips, status->n_podips) {
        struct address address;
        if (address_parse(string_or_default((*entry)->ip, ""), &address) == 0)
            PUSH(pod->addresses, address);
    }
}

static void fill_pod(void *workloads, void *entry, const void *previous,
                     const struct object_change *change) {
    struct pod *pod = entry;
    const K8s__Pod *message = change->message;
    const K8s__ObjectMeta *metadata = message_get_metadata(message);
    pod->namespace = intern_string(metadata->namespace_);
    pod->uid = copy_string(metadata->uid);
    pod->created = message_get_time(metadata->creationtimestamp);
    pod->deletion = message_get_time(metadata->deletiontimestamp);
    pod->is_cluster_dns = strings_equal(pod->namespace, "kube-system") &&
                          strings_equal(message_get_label(metadata, "k8s-app"), "kube-dns");
    labels_decode(&pod->labels, metadata);
    decode_owner(workloads, pod, metadata);
    if (message->spec)
        decode_spec(workloads, pod, message->spec);
    if (message->status)
        decode_status(pod, previous, message->status);
}

static void clear_pod(void *context, void *entry) {
    struct workloads *workloads = context;
    struct pod *pod = entry;
    multimap_remove(&workloads->pods_by_node, &pod->node_link);
    multimap_remove(&workloads->pods_by_workload, &pod->workload_link);
    labels_release(&pod->labels);
    RELEASE(pod->addresses);
    intern_release(pod->namespace);
    free(pod->uid);
}

const struct entry_type pod_entry_type = {
    .size = sizeof(struct pod), .fill = fill_pod, .clear = clear_pod};
