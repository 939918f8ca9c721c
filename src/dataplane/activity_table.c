/* Each connection has one element, and each segment with payload sets its timeout: to a short one
 * from the client, and to a long one from the backend. So the remaining time tells both the last
 * sender and the idle time, also for segments within one kernel tick. */
#include "dataplane/activity_table.h"

#include "dataplane/elements.h"
#include "dataplane/rule.h"

#include <linux/netfilter_ipv4.h>
#include <netinet/tcp.h>

#define RECORDING_CHAIN "record-payload"

constexpr usec CLIENT_TIMEOUT = HOUR;
constexpr usec BACKEND_TIMEOUT = 100 * HOUR;
/* The largest TCP header, after an IPv6 header. */
constexpr uint32_t MAX_HEADER_LENGTH = 100;
constexpr uint32_t MAX_BACKEND_COUNT = 65536;
constexpr uint32_t MAX_BACKENDS_PER_COMMIT = 2048;

struct watched_backend {
    struct frontend backend;
    UT_hash_handle hh;
};

static struct rule begin_tcp_rule(struct batch *batch, const char *chain) {
    struct rule rule = rule_begin(batch, chain);
    match_protocol(rule, IPPROTO_TCP);
    return rule;
}

static void end_with_update(struct rule rule, enum ip_conntrack_dir direction) {
    match_direction(rule, direction);
    /* Every element is created with the long timeout, because nft cannot load its own listing of
     * one that expires later than its first timeout. */
    do_update_set_with_reply_key(rule, SET_LAST_PAYLOADS, BACKEND_TIMEOUT / SECOND);
    if (direction == IP_CT_DIR_ORIGINAL)
        do_update_set_with_reply_key(rule, SET_LAST_PAYLOADS, CLIENT_TIMEOUT / SECOND);
    rule_verdict(rule, NF_ACCEPT);
}

/* The last segment of each write has PSH, and the others are long. Neither holds for a pure ACK or
 * a keepalive, even one with a garbage byte. */
static void write_payload_rules(struct batch *batch, enum ip_conntrack_dir direction) {
    struct rule rule = begin_tcp_rule(batch, RECORDING_CHAIN);
    match_any_tcp_flag(rule, TH_PUSH);
    end_with_update(rule, direction);
    rule = begin_tcp_rule(batch, RECORDING_CHAIN);
    match_longer_than(rule, MAX_HEADER_LENGTH);
    end_with_update(rule, direction);
}

static void write_recording_chain(struct batch *batch) {
    chain_declare(batch, RECORDING_CHAIN);
    struct rule rule = begin_tcp_rule(batch, RECORDING_CHAIN);
    match_any_tcp_flag(rule, TH_SYN | TH_FIN | TH_RST);
    do_delete_reply_key(rule, SET_LAST_PAYLOADS);
    rule_verdict(rule, NF_ACCEPT);
    write_payload_rules(batch, IP_CT_DIR_ORIGINAL);
    write_payload_rules(batch, IP_CT_DIR_REPLY);
    /* A client that has closed its window may not have the whole response. */
    rule = begin_tcp_rule(batch, RECORDING_CHAIN);
    match_zero_window(rule);
    end_with_update(rule, IP_CT_DIR_ORIGINAL);
}

static void write_base_chain(struct batch *batch, const char *name, uint32_t hook_number) {
    struct hook hook = {.type = "filter", .number = hook_number, .priority = NF_IP_PRI_MANGLE};
    chain_declare_base(batch, name, hook, true);
    struct rule rule = begin_tcp_rule(batch, name);
    match_reply_key(rule, SET_WATCHED_BACKENDS);
    rule_jump(rule, RECORDING_CHAIN);
}

static void write_table(struct batch *batch) {
    /* A saved ruleset may have restored a copy without an owner. */
    batch_drop_table(batch);
    struct nlmsghdr *message =
        batch_begin(batch, SECTION_DECLARATIONS, NFT_MSG_NEWTABLE, NLM_F_CREATE);
    mnl_attr_put_strz(message, NFTA_TABLE_NAME, batch->table);
    mnl_attr_put_u32(message, NFTA_TABLE_FLAGS, htonl(NFT_TABLE_F_OWNER));
    batch_end(batch, SECTION_DECLARATIONS);
    set_declare(batch, SET_WATCHED_BACKENDS, 0, 0);
    set_declare(batch, SET_LAST_PAYLOADS, ACTIVITY_CAPACITY, 0);
    write_recording_chain(batch);
    write_base_chain(batch, "prerouting", NF_INET_PRE_ROUTING);
    write_base_chain(batch, "output", NF_INET_LOCAL_OUT);
}

static struct batch create_batch(const struct activity_table *table) {
    struct batch batch = batch_new(table->family);
    batch.table = ACTIVITY_TABLE_NAME;
    return batch;
}

void activity_table_add_backend(struct activity_table *table, const struct flow *flow) {
    struct frontend backend = {.address = flow->backend, .port = flow->backend_port};
    struct watched_backend *entry;
    HASH_FIND(hh, table->backends, &backend, sizeof(backend), entry);
    if (entry || table->new_backends.count == MAX_BACKENDS_PER_COMMIT ||
        HASH_COUNT(table->backends) == MAX_BACKEND_COUNT)
        return;
    entry = NEW(struct watched_backend);
    entry->backend = backend;
    HASH_ADD(hh, table->backends, backend, sizeof(backend), entry);
    PUSH(table->new_backends, backend);
}

void activity_table_commit(struct activity_table *table, struct mnl_socket *socket) {
    if (!table->new_backends.count)
        return;
    struct batch batch = create_batch(table);
    if (!table->is_installed)
        write_table(&batch);
    FOR_EACH(backend, table->new_backends)
        element_add(
            &batch, SET_WATCHED_BACKENDS,
            &(struct element){.key = {.source = backend->address, .source_port = backend->port}});
    struct error error;
    if (batch_commit(socket, &batch, &error) < 0) {
        log_once(&table->error_filter, LOG_WARNING, "no %s connection will count as idle: %s",
                 family_to_string(table->family), error.message);
        return;
    }
    table->is_installed = true;
    RELEASE(table->new_backends);
    log_filter_reset(&table->error_filter);
}

static int parse_remaining_time(const struct nlmsghdr *message, void *remaining_time) {
    const struct nlattr *list = netlink_get_attribute(message, NFTA_SET_ELEM_LIST_ELEMENTS);
    const struct nlattr *expiration =
        netlink_get_nested(netlink_get_nested(list, NFTA_LIST_ELEM), NFTA_SET_ELEM_EXPIRATION);
    if (expiration)
        *(usec *)remaining_time = (usec)be64toh(mnl_attr_get_u64(expiration)) * MILLISECOND;
    return MNL_CB_OK;
}

struct activity activity_table_read(const struct activity_table *table, struct mnl_socket *socket,
                                    const struct flow *flow) {
    struct set_key key = {
        .source = flow->backend,
        .source_port = flow->backend_port,
        .frontend = {.address = flow->translated_client, .port = flow->translated_client_port}};
    struct request request;
    usec remaining_time = 0;
    if (table->is_installed)
        netlink_query(socket,
                      element_build_get_request(&request, table->family, ACTIVITY_TABLE_NAME,
                                                SET_LAST_PAYLOADS, &key),
                      parse_remaining_time, &remaining_time);
    if (!remaining_time)
        return (struct activity){.last_sender = LAST_SENDER_UNKNOWN};
    /* The kernel rounds timeouts to its tick. */
    if (remaining_time <= CLIENT_TIMEOUT + SECOND)
        return (struct activity){.last_sender = LAST_SENDER_CLIENT};
    return (struct activity){.last_sender = LAST_SENDER_BACKEND,
                             .idle_time = BACKEND_TIMEOUT - remaining_time};
}

void activity_table_delete(struct activity_table *table, struct mnl_socket *socket) {
    FOR_EACH_HASHED(entry, table->backends) {
        UNHASH(table->backends, entry);
        free(entry);
    }
    RELEASE(table->new_backends);
    if (!table->is_installed)
        return;
    struct batch batch = create_batch(table);
    batch_put_named(&batch, SECTION_TEARDOWN, NFT_MSG_DELTABLE, 0, 0, nullptr);
    struct error error;
    if (batch_commit(socket, &batch, &error) < 0)
        log_once(&table->error_filter, LOG_WARNING, "cannot delete the table %s: %s",
                 ACTIVITY_TABLE_NAME, error.message);
    else
        table->is_installed = false;
}
