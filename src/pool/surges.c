#include "pool/surges.h"

/* An ended surge stays recorded this long, in case its scale-up is still in flight. */
constexpr usec RETENTION_TIME = 2 * SECOND;

static bool has_pod_in_pool(const struct surge_inputs *inputs, const char *key) {
    FOR_EACH_LINK(link, &inputs->workloads->pods_by_workload, key) {
        const struct pod *pod = link->item;
        const char *node_name = pod_get_node_name(pod);
        if (node_name && !pod->deletion && pod->phase != POD_FINISHED &&
            sorted_strings_contain(inputs->pool_nodes, node_name))
            return true;
    }
    return false;
}

/* With any other replica count, someone else has scaled the Deployment. */
static bool is_surge_needed(const struct surge_inputs *inputs, const struct pool_status *next,
                            const struct workload_record *surge,
                            const struct workload_summary *summary) {
    /* While the traffic stays moved, the extra Pod may be the one that carries it. */
    return next->traffic_percent == 100 && inputs->drain->spec.surge &&
           workload_can_surge(summary) &&
           (summary->desired_count == surge->count || summary->desired_count == surge->count + 1) &&
           (!inputs->pool_nodes || has_pod_in_pool(inputs, surge->key));
}

static void write_replicas(const struct replica_count *deployment, int32_t replicas,
                           pool_write_vector *writes) {
    struct api_write *write =
        pool_writes_add(writes, WRITE_PATCH_SCALE, &workload_kinds[WORKLOAD_DEPLOYMENTS],
                        deployment->object.key, deployment->version);
    document_set_number(write->body, "spec.replicas", replicas);
    write->log_message = format_string("scaled Deployment %s from %d to %d", deployment->object.key,
                                       deployment->value, replicas);
}

/* Returns whether the record stays. */
static bool advance_surge(const struct surge_inputs *inputs, const struct pool_status *next,
                          struct workload_record *surge, pool_write_vector *writes) {
    struct workload_summary summary = workload_summarize(inputs->workloads, surge->key);
    bool is_scaled_up = summary.desired && summary.desired_count == surge->count + 1;
    if (surge->end_time) {
        if (is_scaled_up)
            write_replicas(summary.desired, surge->count, writes);
        return is_scaled_up || inputs->now < surge->end_time + RETENTION_TIME;
    }
    if (!is_surge_needed(inputs, next, surge, &summary))
        surge->end_time = inputs->now;
    else if (!is_scaled_up)
        write_replicas(summary.desired, surge->count + 1, writes);
    return true;
}

void surges_advance(const struct surge_inputs *inputs, struct pool_status *next,
                    pool_write_vector *writes) {
    if (!inputs->workloads)
        return;
    uint32_t kept_count = 0;
    FOR_EACH(surge, next->surges) {
        if (advance_surge(inputs, next, surge, writes))
            next->surges.items[kept_count++] = *surge;
        else
            free(surge->key);
    }
    next->surges.count = kept_count;
    FOR_EACH(key, *inputs->requested_keys)
        if (!workload_records_find(&inputs->drain->status.surges, *key))
            PUSH(next->surges,
                 (struct workload_record){
                     .key = copy_string(*key),
                     .count = workload_summarize(inputs->workloads, *key).desired_count});
    SORT(next->surges, compare_workload_records);
}

bool surges_have_scale_down(const struct pool_status *status) {
    FOR_EACH(surge, status->surges)
        if (surge->end_time)
            return true;
    return false;
}

bool surges_write_finalizer(const struct pool_drain *drain, const struct pool_status *next,
                            pool_write_vector *writes) {
    bool is_needed = next->surges.count || drain->status.surges.count;
    bool is_present = false;
    AUTO(strings_release) string_vector finalizers = {};
    FOR_EACH_ITEM(finalizer, document_get(drain->json, "metadata.finalizers")) {
        if (strings_equal(json_object_get_string(finalizer), POOL_SURGE_FINALIZER))
            is_present = true;
        else
            PUSH(finalizers, copy_string(json_object_get_string(finalizer)));
    }
    /* The API server accepts no new finalizer on an object that is being deleted. */
    if (is_needed == is_present || (is_needed && drain->is_deleted))
        return false;
    if (is_needed)
        PUSH(finalizers, copy_string(POOL_SURGE_FINALIZER));
    struct api_write *write =
        pool_writes_add(writes, WRITE_PATCH, &pool_drain_kind, drain->object.key, drain->version);
    document_set(write->body, "metadata.finalizers", document_from_strings(&finalizers));
    return true;
}
