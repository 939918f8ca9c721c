#include "dataplane/teardown.h"

#include "dataplane/inventory.h"
#include "dataplane/table_encode.h"

/* All zero for a set that this release does not declare. */
static struct set_schema find_schema(const char *name) {
    FOR_EACH_IN(schema, set_schemas, SET_COUNT)
        if (strings_equal(schema->name, name))
            return *schema;
    return (struct set_schema){};
}

/* The hooks stay because a packet in flight could pass the new one before the commit and the old
 * one after it, and so bypass both. A hook cannot change its priority, so one that an earlier
 * release installed at another is replaced. */
int teardown_write(struct mnl_socket *socket, const struct table *table, struct batch *batch) {
    AUTO(chain_infos_release) chain_info_vector chains = {};
    AUTO(strings_release) string_vector sets = {};
    AUTO(strings_release) string_vector counters = {};
    int result =
        inventory_list_chains(socket, family_get_number(batch->family), TABLE_NAME, &chains);
    if (result == 0)
        result = inventory_list_names(socket, batch->family, TABLE_NAME, NFT_MSG_GETSET, &sets);
    if (result == 0)
        result = inventory_list_names(socket, batch->family, TABLE_NAME, NFT_MSG_GETOBJ, &counters);
    if (result < 0)
        return result;

    batch_put_named(batch, SECTION_TEARDOWN, NFT_MSG_DELRULE, 0, 0, nullptr);
    FOR_EACH(set, sets) {
        struct set_schema schema = find_schema(*set);
        /* Older kernels count a deleted map's verdicts as users of their chains. */
        if (schema.value == VALUE_VERDICT)
            batch_put_named(batch, SECTION_TEARDOWN, NFT_MSG_DELSETELEM, 0, NFTA_SET_ELEM_LIST_SET,
                            *set);
        if (!schema.survives_rewrite)
            batch_put_named(batch, SECTION_TEARDOWN, NFT_MSG_DELSET, 0, NFTA_SET_NAME, *set);
    }
    FOR_EACH(chain, chains)
        if (!base_chains_contain(&table->settings, chain->name, chain->priority))
            batch_put_named(batch, SECTION_TEARDOWN, NFT_MSG_DELCHAIN, 0, NFTA_CHAIN_NAME,
                            chain->name);
    FOR_EACH(counter, counters)
        if (!groups_find_path(&table->chains.groups, *counter))
            table_encode_counter_deletion(batch, SECTION_TEARDOWN, *counter);
    return 0;
}

struct removal_search {
    const struct table *table;
    enum set set;
    frontend_vector *removed;
};

static void collect_if_removed(void *context, const struct element *element) {
    const struct removal_search *search = context;
    if (!table_find(search->table, &element->key.frontend))
        PUSH(*search->removed, element->key.frontend);
}

static int visit_verdict_map(const struct nlmsghdr *message, void *context) {
    struct removal_search *search = context;
    elements_visit(message, search->table->family, search->set, collect_if_removed, search);
    return MNL_CB_OK;
}

void teardown_list_removed(struct mnl_socket *socket, const struct table *table,
                           frontend_vector *removed) {
    static const enum set sets[] = {SET_SERVICES, SET_NODE_PORTS};
    struct request request;
    FOR_EACH_IN(set, sets, COUNT_OF(sets))
        netlink_query(socket, elements_build_dump_request(&request, table->family, *set),
                      visit_verdict_map,
                      &(struct removal_search){.table = table, .set = *set, .removed = removed});
}
