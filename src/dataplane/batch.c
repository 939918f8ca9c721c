#include "dataplane/batch.h"

#include <libnftnl/common.h>
#include <limits.h>
#include <sys/uio.h>

/* An attribute's length has 16 bits. */
constexpr int ELEMENT_LIST_LIMIT = UINT16_MAX - 1024;
/* What the socket can send at least, since conntrack deletions share it. */
constexpr int MIN_SEND_BUFFER_SIZE = 128 << 10;

static struct nlmsghdr *get_last_message(const struct batch_section *section) {
    return (void *)(section->bytes.items + section->last_message);
}

struct nlmsghdr *batch_begin(struct batch *batch, enum section section, uint16_t type,
                             uint16_t flags) {
    struct batch_section *target = &batch->sections[section];
    RESERVE(target->bytes, MESSAGE_BUFFER_SIZE);
    target->last_message = target->bytes.count;
    target->element_list = 0;
    return netlink_put_header(get_last_message(target), NFNL_SUBSYS_NFTABLES, type,
                              family_get_number(batch->family), flags);
}

void batch_end(struct batch *batch, enum section section) {
    struct batch_section *target = &batch->sections[section];
    struct nlmsghdr *message = get_last_message(target);
    if (target->element_list)
        mnl_attr_nest_end(message, (void *)(target->bytes.items + target->element_list));
    batch->size += target->last_message + message->nlmsg_len - target->bytes.count;
    target->bytes.count = target->last_message + message->nlmsg_len;
}

void batch_put_named(struct batch *batch, enum section section, uint16_t type, uint16_t flags,
                     uint16_t name_attribute, const char *name) {
    struct nlmsghdr *message = batch_begin(batch, section, type, flags);
    mnl_attr_put_strz(message, NFTA_TABLE_NAME, batch->table);
    if (name)
        mnl_attr_put_strz(message, name_attribute, name);
    batch_end(batch, section);
}

void batch_drop_table(struct batch *batch) {
    batch_put_named(batch, SECTION_TEARDOWN, NFT_MSG_NEWTABLE, NLM_F_CREATE, 0, nullptr);
    batch_put_named(batch, SECTION_TEARDOWN, NFT_MSG_DELTABLE, 0, 0, nullptr);
}

struct nlmsghdr *batch_begin_element(struct batch *batch, enum section section, uint16_t type,
                                     const char *set) {
    struct batch_section *target = &batch->sections[section];
    if (target->element_list && target->bytes.count - target->element_list < ELEMENT_LIST_LIMIT) {
        RESERVE(target->bytes, MESSAGE_BUFFER_SIZE);
        return get_last_message(target);
    }
    uint16_t flags = type == NFT_MSG_NEWSETELEM ? NLM_F_CREATE : 0;
    struct nlmsghdr *message = batch_begin(batch, section, type, flags);
    mnl_attr_put_strz(message, NFTA_SET_ELEM_LIST_TABLE, batch->table);
    mnl_attr_put_strz(message, NFTA_SET_ELEM_LIST_SET, set);
    const char *list = (char *)mnl_attr_nest_start(message, NFTA_SET_ELEM_LIST_ELEMENTS);
    target->element_list = (size_t)(list - target->bytes.items);
    return message;
}

void batch_move_section(struct batch *from, struct batch *to, enum section section) {
    to->sections[section] = from->sections[section];
    from->sections[section] = (struct batch_section){};
}

void batch_clear(struct batch *batch) {
    batch->size = 0;
    FOR_EACH_IN(section, batch->sections, SECTION_COUNT) {
        RELEASE(section->bytes);
        *section = (struct batch_section){};
    }
}

struct transaction {
    VECTOR(struct iovec) parts;
    VECTOR(const struct nlmsghdr *) messages; /* by sequence number */
    size_t size;
};

static void add_part(struct transaction *transaction, char *bytes, size_t size) {
    if (!size)
        return;
    PUSH(transaction->parts, (struct iovec){.iov_base = bytes, .iov_len = size});
    transaction->size += size;
    for (size_t offset = 0; offset < size;) {
        struct nlmsghdr *message = (void *)(bytes + offset);
        message->nlmsg_seq = (uint32_t)transaction->messages.count;
        PUSH(transaction->messages, message);
        offset += message->nlmsg_len;
    }
}

static int send_transaction(struct mnl_socket *socket, const struct transaction *transaction) {
    int buffer_size = transaction->size < INT_MAX / 4
                          ? (int)transaction->size + MIN_SEND_BUFFER_SIZE
                          : INT_MAX / 2;
    netlink_set_buffer_size(socket, SO_SNDBUF, buffer_size);

    struct sockaddr_nl kernel = {.nl_family = AF_NETLINK};
    struct msghdr datagram = {.msg_name = &kernel,
                              .msg_namelen = sizeof(kernel),
                              .msg_iov = transaction->parts.items,
                              .msg_iovlen = transaction->parts.count};
    return sendmsg(mnl_socket_get_fd(socket), &datagram, 0) < 0 ? -errno : 0;
}

static char *describe_message(const struct nlmsghdr *message) {
    static const struct {
        const char *action;
        uint16_t attribute; /* holds the name of the object */
    } descriptions[NFT_MSG_MAX] = {
        [NFT_MSG_NEWTABLE] = {.action = "add table", .attribute = NFTA_TABLE_NAME},
        [NFT_MSG_DELTABLE] = {.action = "delete table", .attribute = NFTA_TABLE_NAME},
        [NFT_MSG_NEWCHAIN] = {.action = "add chain", .attribute = NFTA_CHAIN_NAME},
        [NFT_MSG_DELCHAIN] = {.action = "delete chain", .attribute = NFTA_CHAIN_NAME},
        [NFT_MSG_NEWRULE] = {.action = "add a rule to chain", .attribute = NFTA_RULE_CHAIN},
        [NFT_MSG_DELRULE] = {.action = "delete rules of chain", .attribute = NFTA_RULE_CHAIN},
        [NFT_MSG_NEWSET] = {.action = "add set", .attribute = NFTA_SET_NAME},
        [NFT_MSG_DELSET] = {.action = "delete set", .attribute = NFTA_SET_NAME},
        [NFT_MSG_NEWSETELEM] = {.action = "add elements to", .attribute = NFTA_SET_ELEM_LIST_SET},
        [NFT_MSG_DELSETELEM] = {.action = "delete elements from",
                                .attribute = NFTA_SET_ELEM_LIST_SET},
        [NFT_MSG_NEWOBJ] = {.action = "add counter", .attribute = NFTA_OBJ_NAME},
        [NFT_MSG_DELOBJ] = {.action = "delete counter", .attribute = NFTA_OBJ_NAME},
    };
    if (NFNL_SUBSYS_ID(message->nlmsg_type) != NFNL_SUBSYS_NFTABLES)
        return copy_string("commit");
    uint16_t type = NFNL_MSG_TYPE(message->nlmsg_type);
    const struct nfgenmsg *generic = mnl_nlmsg_get_payload(message);
    return format_string("%s %s (%s)", descriptions[type].action,
                         netlink_get_string(message, descriptions[type].attribute),
                         generic->nfgen_family == AF_INET ? "ip" : "ip6");
}

static int run_transaction(struct mnl_socket *socket, struct batch *const batches[], size_t count,
                           bool commit, struct error *error) {
    struct transaction transaction = {};
    alignas(struct nlmsghdr) char begin[32], end[32];
    add_part(&transaction, begin, nftnl_batch_begin(begin, 0)->nlmsg_len);
    FOR_EACH_IN(batch, batches, count)
        FOR_EACH_IN(section, (*batch)->sections, SECTION_COUNT)
            add_part(&transaction, section->bytes.items, section->bytes.count);
    bool has_messages = transaction.parts.count > 1;
    if (commit)
        add_part(&transaction, end, nftnl_batch_end(end, 0)->nlmsg_len);

    uint32_t sequence = 0;
    size_t error_count;
    int result = has_messages ? send_transaction(socket, &transaction) : 0;
    if (result < 0) {
        error_set(error, "cannot send %zu bytes of rules to the kernel: %s%s", transaction.size,
                  strerror(-result), result == -EMSGSIZE ? "; raise net.core.wmem_max" : "");
    } else {
        result = netlink_collect_errors(socket, &sequence, &error_count);
        if (result < 0) {
            AUTO_FREE char *action = sequence < transaction.messages.count
                                         ? describe_message(transaction.messages.items[sequence])
                                         : copy_string("commit");
            error_set(error, "the kernel refused to %s: %s", action, strerror(-result));
        }
    }
    RELEASE(transaction.parts);
    RELEASE(transaction.messages);
    for (size_t i = 0; i < count; i++)
        batch_clear(batches[i]);
    return result;
}

int batches_commit(struct mnl_socket *socket, struct batch *const batches[], size_t count,
                   struct error *error) {
    return run_transaction(socket, batches, count, true, error);
}

int batch_commit(struct mnl_socket *socket, struct batch *batch, struct error *error) {
    return batches_commit(socket, &batch, 1, error);
}

int batch_check(struct mnl_socket *socket, struct batch *batch, struct error *error) {
    return run_transaction(socket, &batch, 1, false, error);
}
