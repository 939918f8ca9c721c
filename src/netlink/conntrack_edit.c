#include "netlink/conntrack_edit.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

static void put_address(struct nlmsghdr *message, uint16_t ipv4_type, uint16_t ipv6_type,
                        const struct address *address) {
    netlink_put_address(message, address_get_family(address) == IPV4 ? ipv4_type : ipv6_type,
                        address);
}

static void put_tuple(struct nlmsghdr *message, uint16_t type, const struct tcp_tuple *tuple) {
    struct nlattr *outer = mnl_attr_nest_start(message, type);
    struct nlattr *addresses = mnl_attr_nest_start(message, CTA_TUPLE_IP);
    put_address(message, CTA_IP_V4_SRC, CTA_IP_V6_SRC, &tuple->source.address);
    put_address(message, CTA_IP_V4_DST, CTA_IP_V6_DST, &tuple->destination.address);
    mnl_attr_nest_end(message, addresses);
    struct nlattr *transport = mnl_attr_nest_start(message, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(message, CTA_PROTO_NUM, IPPROTO_TCP);
    mnl_attr_put_u16(message, CTA_PROTO_SRC_PORT, htons(tuple->source.port));
    mnl_attr_put_u16(message, CTA_PROTO_DST_PORT, htons(tuple->destination.port));
    mnl_attr_nest_end(message, transport);
    mnl_attr_nest_end(message, outer);
}

static struct nlmsghdr *begin_request(struct request *request, uint16_t action,
                                      const struct tcp_tuple *tuple, uint16_t zone) {
    uint8_t family = family_get_number(address_get_family(&tuple->source.address));
    struct nlmsghdr *message =
        netlink_put_header(request, NFNL_SUBSYS_CTNETLINK, action, family, NLM_F_ACK);
    put_tuple(message, CTA_TUPLE_ORIG, tuple);
    /* A kernel without CONFIG_NF_CONNTRACK_ZONES rejects the attribute. */
    if (zone)
        mnl_attr_put_u16(message, CTA_ZONE, htons(zone));
    return message;
}

const struct nlmsghdr *conntrack_build_query(struct request *request, const struct tcp_tuple *tuple,
                                             uint16_t zone) {
    struct nlmsghdr *message = begin_request(request, IPCTNL_MSG_CT_GET, tuple, zone);
    message->nlmsg_flags = NLM_F_REQUEST;
    return message;
}

static int parse_reply(const struct nlmsghdr *entry, void *flow) {
    conntrack_parse(entry, flow);
    return MNL_CB_OK;
}

int conntrack_read_flow(struct mnl_socket *socket, const struct tcp_tuple *tuple, uint16_t zone,
                        struct flow *flow) {
    struct request request;
    *flow = (struct flow){};
    return netlink_query(socket, begin_request(&request, IPCTNL_MSG_CT_GET, tuple, zone),
                         parse_reply, flow);
}

/* The ID is a hash of the entry's memory address and original tuple, so a successor with that tuple
 * often has the same ID. The reply tuple tells them apart. */
int conntrack_delete_flow(struct mnl_socket *socket, const struct flow *flow) {
    struct request request;
    struct tcp_tuple reply = flow_get_reply_tuple(flow);
    struct nlmsghdr *message = begin_request(&request, IPCTNL_MSG_CT_DELETE, &reply, flow->zone);
    mnl_attr_put_u32(message, CTA_ID, htonl(flow->id));
    return netlink_query(socket, message, nullptr, nullptr);
}

int conntrack_delete_tuple(struct mnl_socket *socket, const struct tcp_tuple *tuple,
                           uint16_t zone) {
    struct request request;
    return netlink_query(socket, begin_request(&request, IPCTNL_MSG_CT_DELETE, tuple, zone),
                         nullptr, nullptr);
}

static void put_translation(struct nlmsghdr *message, uint16_t type,
                            const struct socket_address *target) {
    struct nlattr *range = mnl_attr_nest_start(message, type);
    put_address(message, CTA_NAT_V4_MINIP, CTA_NAT_V6_MINIP, &target->address);
    struct nlattr *ports = mnl_attr_nest_start(message, CTA_NAT_PROTO);
    mnl_attr_put_u16(message, CTA_PROTONAT_PORT_MIN, htons(target->port));
    mnl_attr_put_u16(message, CTA_PROTONAT_PORT_MAX, htons(target->port));
    mnl_attr_nest_end(message, ports);
    mnl_attr_nest_end(message, range);
}

static void put_tcp_state(struct nlmsghdr *message, enum tcp_conntrack state) {
    struct nf_ct_tcp_flags flags = {.flags = IP_CT_TCP_FLAG_BE_LIBERAL | IP_CT_TCP_FLAG_CLOSE_INIT,
                                    .mask = UINT8_MAX};
    struct nlattr *info = mnl_attr_nest_start(message, CTA_PROTOINFO);
    struct nlattr *tcp = mnl_attr_nest_start(message, CTA_PROTOINFO_TCP);
    mnl_attr_put_u8(message, CTA_PROTOINFO_TCP_STATE, (uint8_t)state);
    mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, sizeof(flags), &flags);
    mnl_attr_put(message, CTA_PROTOINFO_TCP_FLAGS_REPLY, sizeof(flags), &flags);
    mnl_attr_nest_end(message, tcp);
    mnl_attr_nest_end(message, info);
}

int conntrack_create_mapping(struct mnl_socket *socket, const struct tcp_mapping *mapping) {
    struct request request;
    struct nlmsghdr *message =
        begin_request(&request, IPCTNL_MSG_CT_NEW, &mapping->original, mapping->zone);
    message->nlmsg_flags |= NLM_F_CREATE | NLM_F_EXCL;
    /* ctnetlink takes the reply tuple from before the translation. */
    struct tcp_tuple inverse = {.source = mapping->original.destination,
                                .destination = mapping->original.source};
    put_tuple(message, CTA_TUPLE_REPLY, &inverse);
    /* Without both, the kernel would resolve a conflict by choosing another port. */
    put_translation(message, CTA_NAT_DST, &mapping->reply.source);
    put_translation(message, CTA_NAT_SRC, &mapping->reply.destination);
    mnl_attr_put_u32(message, CTA_STATUS, htonl(IPS_CONFIRMED | IPS_SEEN_REPLY));
    mnl_attr_put_u32(message, CTA_TIMEOUT, htonl(mapping->timeout_seconds));
    put_tcp_state(message, mapping->passes_syn ? TCP_CONNTRACK_LAST_ACK : TCP_CONNTRACK_TIME_WAIT);
    return netlink_query(socket, message, nullptr, nullptr);
}
