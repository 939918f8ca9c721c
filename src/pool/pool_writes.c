#include "pool/pool_writes.h"

static enum pool_queue choose_queue(const struct kind_info *info) {
    if (info == &kinds[KIND_NODE])
        return POOL_QUEUE_NODES;
    return info->namespaced ? POOL_QUEUE_WORKLOADS : POOL_QUEUE_DRAINS;
}

struct api_write *pool_writes_add(pool_write_vector *writes, enum write_verb verb,
                                  const struct kind_info *info, const char *key,
                                  const char *version) {
    struct pool_write entry = {.queue = choose_queue(info),
                               .key = format_string("%s %s", info->name, key)};
    api_write_init_for_kind(&entry.write, verb, info, key, version);
    PUSH(*writes, entry);
    return &writes->items[writes->count - 1].write;
}

void pool_writes_release(pool_write_vector *writes) {
    FOR_EACH(entry, *writes) {
        free(entry->key);
        api_write_release(&entry->write);
    }
    RELEASE(*writes);
}
