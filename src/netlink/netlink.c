#include "netlink/netlink.h"

int netlink_open(struct mnl_socket **socket, struct error *error) {
    struct mnl_socket *opened = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC);
    if (!opened || mnl_socket_bind(opened, 0, MNL_SOCKET_AUTOPID) < 0) {
        int error_number = errno;
        netlink_close(&opened);
        error_set(error, "cannot open netfilter's netlink socket: %s%s", strerror(error_number),
                  error_number == EPROTONOSUPPORT
                      ? "; load the nf_tables module or use a kernel with it"
                      : "");
        return -error_number;
    }
    /* Otherwise each error carries a copy of the whole rejected message. */
    mnl_socket_setsockopt(opened, NETLINK_CAP_ACK, &(int){1}, sizeof(int));
    *socket = opened;
    return 0;
}

void netlink_close(struct mnl_socket **socket) {
    if (*socket)
        mnl_socket_close(*socket);
    *socket = nullptr;
}

void netlink_set_buffer_size(struct mnl_socket *socket, int option, int size) {
    int fd = mnl_socket_get_fd(socket);
    int forced_option = option == SO_SNDBUF ? SO_SNDBUFFORCE : SO_RCVBUFFORCE;
    /* The forced option needs CAP_NET_ADMIN in the initial user namespace. */
    if (setsockopt(fd, SOL_SOCKET, forced_option, &size, sizeof(size)) < 0)
        setsockopt(fd, SOL_SOCKET, option, &size, sizeof(size));
}

struct nlmsghdr *netlink_put_header(void *buffer, uint8_t subsystem, uint16_t type, uint8_t family,
                                    uint16_t flags) {
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
    message->nlmsg_type = (uint16_t)(subsystem << 8 | type);
    message->nlmsg_flags = NLM_F_REQUEST | flags;
    struct nfgenmsg *generic = mnl_nlmsg_put_extra_header(message, sizeof(*generic));
    generic->nfgen_family = family;
    generic->version = NFNETLINK_V0;
    return message;
}

void netlink_put_address(struct nlmsghdr *message, uint16_t type, const struct address *address) {
    enum family family = address_get_family(address);
    mnl_attr_put(message, type, family_get_width(family), address_get_wire_bytes(address, family));
}

int netlink_visit_messages(const struct datagram *datagram, size_t size, mnl_cb_t visit,
                           void *context, bool *interrupted) {
    int remaining = (int)size;

    for (const struct nlmsghdr *message = (const void *)datagram; mnl_nlmsg_ok(message, remaining);
         message = mnl_nlmsg_next(message, &remaining)) {
        if (message->nlmsg_flags & NLM_F_DUMP_INTR)
            *interrupted = true;
        if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE)
            return *(const int *)mnl_nlmsg_get_payload(message);
        if (visit)
            visit(message, context);
    }
    return 1;
}

int netlink_query(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t visit,
                  void *context) {
    if (mnl_socket_sendto(socket, request, request->nlmsg_len) < 0)
        return -errno;
    bool interrupted = false;
    int result = 1;
    while (result > 0) {
        struct datagram datagram;
        ssize_t size = mnl_socket_recvfrom(socket, &datagram, sizeof(datagram));
        if (size < 0)
            return -errno;
        result = netlink_visit_messages(&datagram, (size_t)size, visit, context, &interrupted);
    }
    return result == 0 && interrupted ? -EINTR : result;
}

static int parse_generation(const struct nlmsghdr *message, void *generation) {
    const struct nlattr *id = netlink_get_attribute(message, NFTA_GEN_ID);
    if (id)
        *(uint32_t *)generation = ntohl(mnl_attr_get_u32(id));
    return MNL_CB_OK;
}

int netlink_get_generation(struct mnl_socket *socket, uint32_t *generation) {
    struct request request;
    return netlink_query(
        socket,
        netlink_put_header(&request, NFNL_SUBSYS_NFTABLES, NFT_MSG_GETGEN, AF_UNSPEC, NLM_F_ACK),
        parse_generation, generation);
}

int netlink_collect_errors(struct mnl_socket *socket, uint32_t *sequence, size_t *count) {
    int first_error = 0;
    bool has_overrun = false;
    *count = 0;
    /* The kernel processes requests inside sendmsg(), so all replies are already queued. */
    for (;;) {
        struct request reply;
        ssize_t length = recv(mnl_socket_get_fd(socket), &reply, sizeof(reply), MSG_DONTWAIT);
        if (length < 0) {
            if (errno != ENOBUFS)
                break;
            has_overrun = true;
            continue;
        }
        const struct nlmsghdr *message = (void *)reply.bytes;
        const struct nlmsgerr *error_message = mnl_nlmsg_get_payload(message);
        if (message->nlmsg_type != NLMSG_ERROR || !error_message->error)
            continue;
        if (*count == 0) {
            first_error = error_message->error;
            *sequence = message->nlmsg_seq;
        }
        (*count)++;
    }
    if (first_error)
        return first_error;
    return has_overrun ? -ENOBUFS : 0;
}

const struct nlattr *netlink_get_attribute(const struct nlmsghdr *message, uint16_t type) {
    const struct nlattr *attribute;
    mnl_attr_for_each(attribute, message, sizeof(struct nfgenmsg))
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    return nullptr;
}

const struct nlattr *netlink_get_nested(const struct nlattr *nest, uint16_t type) {
    const struct nlattr *attribute;
    if (nest)
        mnl_attr_for_each_nested(attribute, nest)
            if (mnl_attr_get_type(attribute) == type)
                return attribute;
    return nullptr;
}

const char *netlink_get_string(const struct nlmsghdr *message, uint16_t type) {
    const struct nlattr *attribute = netlink_get_attribute(message, type);
    return attribute && mnl_attr_validate(attribute, MNL_TYPE_NUL_STRING) == 0
               ? mnl_attr_get_str(attribute)
               : "";
}
