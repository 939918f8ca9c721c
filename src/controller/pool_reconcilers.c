/* Sends the writes of pool_decide_writes(), on one work queue for each kind of object. */
#include "controller/reconcilers.h"

static void list_queue_keys(const struct controller_model *model, enum pool_queue queue,
                            string_vector *keys) {
    FOR_EACH(entry, model->pool_writes)
        if (entry->queue == queue)
            PUSH(*keys, copy_string(entry->key));
}

static void list_drain_keys(const struct controller_model *model, string_vector *keys) {
    list_queue_keys(model, POOL_QUEUE_DRAINS, keys);
}

static void list_node_keys(const struct controller_model *model, string_vector *keys) {
    list_queue_keys(model, POOL_QUEUE_NODES, keys);
}

static void list_workload_keys(const struct controller_model *model, string_vector *keys) {
    list_queue_keys(model, POOL_QUEUE_WORKLOADS, keys);
}

static bool copy_decided_write(const struct controller_model *model, const char *key,
                               struct api_write *write) {
    FOR_EACH(entry, model->pool_writes) {
        if (!strings_equal(entry->key, key))
            continue;
        const struct api_write *decided = &entry->write;
        *write = (struct api_write){
            .verb = decided->verb,
            .path = copy_string(decided->path),
            .body = json_object_get(decided->body),
            .log_message = decided->log_message ? copy_string(decided->log_message) : nullptr};
        return true;
    }
    return false;
}

const struct reconciler pool_drain_reconciler = {
    .name = "pool_drain", .list_keys = list_drain_keys, .build_write = copy_decided_write};
const struct reconciler pool_cordon_reconciler = {
    .name = "pool_cordon", .list_keys = list_node_keys, .build_write = copy_decided_write};
const struct reconciler pool_eviction_reconciler = {
    .name = "pool_eviction", .list_keys = list_workload_keys, .build_write = copy_decided_write};
