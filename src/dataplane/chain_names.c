#include "dataplane/chain_names.h"

#include "base/digest.h"
#include "dataplane/base_chains.h"

/* The kernel allows 255 bytes. */
constexpr int NAME_LIMIT = 200;
/* Tenants choose the input, so a digest must resist collisions: these are 128 bits of SHA-256. */
constexpr int DIGEST_LENGTH = 32;

static const char *get_target_name(const struct chain *chain, size_t index) {
    return string_or_default(chain_get_name(chain->targets.items[index]), "drop");
}

static void append_map_prefix(byte_vector *name, enum set map) {
    if (map == SET_NODE_PORT_BACKENDS)
        append_string(name, "node-port/");
    else if (map >= SET_LARGE_BACKENDS)
        append_string(name, "large-%u/", get_shard_index(map));
}

static void append_partition(byte_vector *name, uint32_t partition) {
    if (partition)
        append_string(name, "-part%u", partition);
}

/* Each part that is a bucket ends in a number, a role or a partition, so no zone name makes it
 * ambiguous. */
static void append_buckets(byte_vector *name, const struct bucket_set *set,
                           const group_vector *groups) {
    static const char *const suffixes[] = {
        [BUCKET_NORMAL] = "", [BUCKET_PREFERRED] = "-preferred", [BUCKET_UNUSED] = "-unused"};
    static const char *const prefixes[] = {[WEIGHTS_FOLLOW_SHIFTS] = "",
                                           [WEIGHTS_ZONE_AWARE] = "zone-aware/",
                                           [WEIGHTS_FIXED] = "fixed/",
                                           [WEIGHTS_PRIVATE] = "weighted/"};
    append_string(name, "%szones", prefixes[set->key.weighting]);
    FOR_EACH_IN(bucket, &set->buckets[0], set->count) {
        append_string(name, "/%s-%u%s", groups->items[group_get_index(bucket->zone)].label,
                      bucket->size, suffixes[bucket->role]);
        append_partition(name, bucket->partition);
    }
    if (set->key.weighting == WEIGHTS_PRIVATE)
        append_string(name, "/%.*s", PROFILE_DIGEST_LENGTH, set->key.profile_digest);
    if (set->key.ready_count)
        append_string(name, "/%u-ready", set->key.ready_count);
}

char *chain_make_name(const struct chain *chain, const group_vector *groups) {
    byte_vector name = {};
    switch (chain->key.type) {
    case CHAIN_BACKENDS:
        append_map_prefix(&name, chain->key.number);
        append_string(&name, "%s-%u", groups->items[chain_get_slots(chain)->group].path,
                      chain_get_slots(chain)->count);
        append_partition(&name, chain_get_slots(chain)->partition);
        break;
    case CHAIN_ZONES:
        append_map_prefix(&name, chain->key.number);
        append_buckets(&name, chain_get_buckets(chain), groups);
        break;
    case CHAIN_REFUSE:
        append_string(&name, REFUSE_CHAIN);
        break;
    case CHAIN_AFFINITY:
        append_string(&name, "sticky/%s", get_target_name(chain, 0));
        break;
    case CHAIN_MASQUERADE:
        append_string(&name, "masquerade/%s", get_target_name(chain, 0));
        break;
    case CHAIN_BY_ORIGIN:
        append_string(&name, "outside/%s/inside/%s", get_target_name(chain, 2),
                      get_target_name(chain, 0));
        break;
    case CHAIN_SOURCES:
        append_string(&name, "sources-%.*s", DIGEST_LENGTH,
                      digest_to_hex(chain->details, chain->details_size).text);
        break;
    case CHAIN_SOURCE_CHECK:
        append_string(&name, "%s/%s", get_target_name(chain, 0), get_target_name(chain, 1));
        break;
    case CHAIN_RECORD_AFFINITY:
        append_string(&name, "record-affinity/%s-%us",
                      protocol_to_string((uint8_t)chain->details[0]), chain->key.number);
    }
    if (name.count > NAME_LIMIT) {
        AUTO_FREE char *full_name = copy_string(name.items);
        name.count = NAME_LIMIT - DIGEST_LENGTH - strlen("...");
        append_string(&name, "...%.*s", DIGEST_LENGTH,
                      digest_to_hex(full_name, strlen(full_name)).text);
    }
    return name.items;
}
