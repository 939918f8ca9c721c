#include "dataplane/inventory.h"

constexpr int DUMP_ATTEMPTS = 20;

struct dump {
    const char *table;
    mnl_cb_t visit;
    void *context;
};

/* The table is attribute 1 of every object, and the kernel ignores it in some dump requests. */
static int visit_in_table(const struct nlmsghdr *message, void *context) {
    const struct dump *dump = context;
    const char *table = netlink_get_string(message, NFTA_TABLE_NAME);
    bool is_own = strings_equal(table, TABLE_NAME) || strings_equal(table, ACTIVITY_TABLE_NAME);
    if (dump->table ? strings_equal(table, dump->table) : !is_own)
        dump->visit(message, dump->context);
    return MNL_CB_OK;
}

int inventory_run_dump(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t visit,
                       struct callback restart, void *context) {
    int result = -EINTR;
    for (int attempt = 0; attempt < DUMP_ATTEMPTS && result == -EINTR; attempt++) {
        callback_run(restart);
        result = netlink_query(socket, request, visit, context);
    }
    return result == -ENOENT ? 0 : result;
}

static int dump_table(struct mnl_socket *socket, uint8_t family, uint16_t type, struct dump dump,
                      struct callback restart) {
    struct request request;
    struct nlmsghdr *message =
        netlink_put_header(&request, NFNL_SUBSYS_NFTABLES, type, family, NLM_F_DUMP);
    if (dump.table)
        mnl_attr_put_strz(message, NFTA_TABLE_NAME, dump.table);
    return inventory_run_dump(socket, message, visit_in_table, restart, &dump);
}

int inventory_dump(struct mnl_socket *socket, enum family family, const char *table, uint16_t type,
                   mnl_cb_t visit, struct callback restart, void *context) {
    return dump_table(socket, family_get_number(family), type,
                      (struct dump){.table = table, .visit = visit, .context = context}, restart);
}

static uint32_t get_number(const struct nlattr *attribute, uint32_t fallback) {
    return attribute ? ntohl(mnl_attr_get_u32(attribute)) : fallback;
}

static int collect_chain(const struct nlmsghdr *message, void *context) {
    chain_info_vector *chains = context;
    const struct nfgenmsg *generic = mnl_nlmsg_get_payload(message);
    const struct nlattr *hook = netlink_get_attribute(message, NFTA_CHAIN_HOOK);
    struct chain_info chain = {
        .table = copy_string(netlink_get_string(message, NFTA_CHAIN_TABLE)),
        .name = copy_string(netlink_get_string(message, NFTA_CHAIN_NAME)),
        .family = generic->nfgen_family,
        .is_base_chain = hook != nullptr,
        .drops_by_policy =
            get_number(netlink_get_attribute(message, NFTA_CHAIN_POLICY), NF_ACCEPT) == NF_DROP,
        .hook = get_number(netlink_get_nested(hook, NFTA_HOOK_HOOKNUM), 0),
        .priority = (int32_t)get_number(netlink_get_nested(hook, NFTA_HOOK_PRIORITY), 0)};
    PUSH(*chains, chain);
    return MNL_CB_OK;
}

void chain_infos_release(chain_info_vector *chains) {
    FOR_EACH(chain, *chains) {
        free(chain->table);
        free(chain->name);
    }
    RELEASE(*chains);
}

static void discard_chains(void *chains) {
    chain_infos_release(chains);
}

int inventory_list_chains(struct mnl_socket *socket, uint8_t family, const char *table,
                          chain_info_vector *chains) {
    return dump_table(socket, family, NFT_MSG_GETCHAIN,
                      (struct dump){.table = table, .visit = collect_chain, .context = chains},
                      (struct callback){.function = discard_chains, .context = chains});
}

static int add_use_count(const struct nlmsghdr *message, void *context) {
    size_t *total = context;
    bool is_table = NFNL_MSG_TYPE(message->nlmsg_type) == NFT_MSG_NEWTABLE;
    *total +=
        get_number(netlink_get_attribute(message, is_table ? NFTA_TABLE_USE : NFTA_CHAIN_USE), 0);
    return MNL_CB_OK;
}

static void reset_count(void *count) {
    *(size_t *)count = 0;
}

size_t inventory_count_foreign_rules(struct mnl_socket *socket) {
    size_t count = 0;
    struct dump dump = {.visit = add_use_count, .context = &count};
    struct callback restart = {.function = reset_count, .context = &count};
    /* A dump of chains includes ours, so it runs only if other tables hold something. */
    dump_table(socket, NFPROTO_UNSPEC, NFT_MSG_GETTABLE, dump, restart);
    if (count)
        dump_table(socket, NFPROTO_UNSPEC, NFT_MSG_GETCHAIN, dump, restart);
    return count;
}

int inventory_get_chain_use(struct mnl_socket *socket, enum family family, const char *table,
                            const char *chain) {
    struct request request;
    struct nlmsghdr *message = netlink_put_header(&request, NFNL_SUBSYS_NFTABLES, NFT_MSG_GETCHAIN,
                                                  family_get_number(family), NLM_F_ACK);
    mnl_attr_put_strz(message, NFTA_CHAIN_TABLE, table);
    mnl_attr_put_strz(message, NFTA_CHAIN_NAME, chain);
    size_t use_count = 0;
    int result = netlink_query(socket, message, add_use_count, &use_count);
    return result < 0 ? result : (int)use_count;
}

bool inventory_has_chain(struct mnl_socket *socket, enum family family, const char *table,
                         const char *chain) {
    return inventory_get_chain_use(socket, family, table, chain) >= 0;
}

static int collect_name(const struct nlmsghdr *message, void *context) {
    string_vector *names = context;
    uint16_t type = NFNL_MSG_TYPE(message->nlmsg_type);
    if (type == NFT_MSG_NEWSET &&
        get_number(netlink_get_attribute(message, NFTA_SET_FLAGS), 0) & NFT_SET_ANONYMOUS)
        return MNL_CB_OK;
    uint16_t name = type == NFT_MSG_NEWSET ? NFTA_SET_NAME : NFTA_OBJ_NAME;
    PUSH(*names, copy_string(netlink_get_string(message, name)));
    return MNL_CB_OK;
}

static void discard_names(void *names) {
    strings_release(names);
}

int inventory_list_names(struct mnl_socket *socket, enum family family, const char *table,
                         uint16_t type, string_vector *names) {
    return inventory_dump(socket, family, table, type, collect_name,
                          (struct callback){.function = discard_names, .context = names}, names);
}

bool inventory_has_table(struct mnl_socket *socket, enum family family, const char *table) {
    struct request request;
    struct nlmsghdr *message = netlink_put_header(&request, NFNL_SUBSYS_NFTABLES, NFT_MSG_GETTABLE,
                                                  family_get_number(family), NLM_F_ACK);
    mnl_attr_put_strz(message, NFTA_TABLE_NAME, table);
    return netlink_query(socket, message, nullptr, nullptr) == 0;
}

static int read_ruleset_id(const struct nlmsghdr *message, void *ruleset_id) {
    if (strings_equal(netlink_get_string(message, NFTA_SET_NAME), set_schemas[SET_SERVICES].name))
        *(uint64_t *)ruleset_id = set_get_ruleset_id(message);
    return MNL_CB_OK;
}

uint64_t inventory_get_ruleset_id(struct mnl_socket *socket) {
    uint64_t ruleset_id = 0;
    inventory_dump(socket, IPV4, TABLE_NAME, NFT_MSG_GETSET, read_ruleset_id, (struct callback){},
                   &ruleset_id);
    return ruleset_id;
}

struct counter_reader {
    const struct table *table;
    uint64_t *counts;
};

static int read_counter(const struct nlmsghdr *message, void *context) {
    const struct counter_reader *reader = context;
    const struct group *group =
        groups_find_path(&reader->table->chains.groups, netlink_get_string(message, NFTA_OBJ_NAME));
    const struct nlattr *packets =
        netlink_get_nested(netlink_get_attribute(message, NFTA_OBJ_DATA), NFTA_COUNTER_PACKETS);
    if (group && packets)
        reader->counts[group - reader->table->chains.groups.items] =
            be64toh(mnl_attr_get_u64(packets));
    return MNL_CB_OK;
}

int inventory_read_counters(struct mnl_socket *socket, const struct table *table,
                            uint64_t *counts) {
    return inventory_dump(socket, table->family, TABLE_NAME, NFT_MSG_GETOBJ, read_counter,
                          (struct callback){},
                          &(struct counter_reader){.table = table, .counts = counts});
}
