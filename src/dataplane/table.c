#include "dataplane/table.h"

/* A declared size makes a set much faster to fill, but it is also a hard limit. A set that
 * outgrows it is written again, at one and a half times its contents plus this. */
constexpr int EXTRA_CAPACITY = 4096;

void table_init(struct table *table, enum family family) {
    *table = (struct table){.family = family, .needs_full_sync = true};
    chains_init(&table->chains);
}

void table_release(struct table *table) {
    FOR_EACH_HASHED(installed, table->frontends) {
        UNHASH(table->frontends, installed);
        layout_release(installed->state.layout);
        free(installed->state.comment);
        free(installed);
    }
    members_release(&table->cluster_ips);
    members_release(&table->hairpins);
    chains_release(&table->chains);
    rule_settings_release(&table->settings);
}

void table_configure(struct table *table, struct rule_settings *settings) {
    table->needs_full_sync |= !rule_settings_equal(&table->settings, settings);
    rule_settings_release(&table->settings);
    table->settings = *settings;
}

uint64_t table_add_missing_sets(struct table *table) {
    static_assert(SET_COUNT <= 64, "each set needs a bit");
    uint64_t added_sets = 0;
    for (enum set set = 0; set < SET_COUNT; set++) {
        const struct set_schema *schema = &set_schemas[set];
        /* The maps of large Services come with their first element. */
        bool is_needed =
            set >= SET_LARGE_BACKENDS ? table->set_sizes[set] > 0 : !schema->is_temporary;
        if (table->set_capacities[set] || !is_needed)
            continue;
        table->set_capacities[set] =
            schema->capacity ? schema->capacity : table->set_sizes[set] * 3 / 2 + EXTRA_CAPACITY;
        added_sets |= 1ULL << set;
    }
    return added_sets;
}

void table_prepare_full_sync(struct table *table) {
    memset(table->set_capacities, 0, sizeof(table->set_capacities));
    table_add_missing_sets(table);
    chains_prepare_full_sync(&table->chains, table->set_sizes);
}

struct installed_frontend *table_find(const struct table *table, const struct frontend *frontend) {
    struct installed_frontend *installed;
    HASH_FIND(hh, table->frontends, frontend, sizeof(*frontend), installed);
    return installed;
}

const struct installed_frontend *table_match(const struct table *table,
                                             const address_vector *host_addresses,
                                             const struct frontend *destination) {
    const struct installed_frontend *installed = table_find(table, destination);
    if (installed)
        return installed;
    struct frontend node_port = frontend_as_node_port(destination);
    installed = table_find(table, &node_port);
    if (installed && node_port_scope_contains(table_get_node_port_scope(table, host_addresses),
                                              &destination->address))
        return installed;
    return nullptr;
}
