#include "health/gateway.h"

#include "netlink/rtnetlink.h"

/* The unit of struct nda_cacheinfo, 1 / USER_HZ, which is also the longest jiffy. */
constexpr usec CLOCK_TICK = 10 * MILLISECOND;

/* Unused prefixes, which only a default route covers: the former 6to4 relay prefix (RFC 7526) and a
 * documentation prefix (RFC 9637). No packet is sent to them. */
static const uint8_t unused_prefixes[FAMILY_COUNT][16] = {
    [IPV4] = {192, 88, 99},
    [IPV6] = {0x3f, 0xff},
};

struct neighbour {
    uint16_t state; /* NUD_* */
    uint8_t flags;  /* NTF_* */
    usec confirmation_age;
};

int gateway_prober_open(struct gateway_prober *prober, struct error *error) {
    *prober = (struct gateway_prober){};
    return rtnetlink_open(&prober->socket, 0, error);
}

void gateway_prober_close(struct gateway_prober *prober) {
    netlink_close(&prober->socket);
    *prober = (struct gateway_prober){};
}

static struct nlmsghdr *put_header(struct request *request, uint16_t type, uint16_t flags) {
    struct nlmsghdr *message = mnl_nlmsg_put_header(request);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    return message;
}

static struct address parse_address(unsigned family_number, const void *bytes) {
    return address_from_wire(family_number == AF_INET ? IPV4 : IPV6, bytes);
}

static int parse_route(const struct nlmsghdr *message, void *context) {
    struct gateway *gateway = context;
    const struct rtmsg *route = mnl_nlmsg_get_payload(message);
    const struct nlattr *attribute;
    mnl_attr_for_each(attribute, message, sizeof(*route)) {
        uint16_t type = mnl_attr_get_type(attribute);
        if (type == RTA_OIF) {
            gateway->interface_index = mnl_attr_get_u32(attribute);
        } else if (type == RTA_GATEWAY) {
            gateway->address = parse_address(route->rtm_family, mnl_attr_get_payload(attribute));
        } else if (type == RTA_VIA) {
            const struct rtvia *via = mnl_attr_get_payload(attribute);
            gateway->address = parse_address(via->rtvia_family, via->rtvia_addr);
        }
    }
    return MNL_CB_OK;
}

/* A lookup, unlike a dump, follows policy rules and metrics, and costs the same with any number of
 * routes. Its destination varies, because the kernel hashes it to select a multipath next hop. */
int gateway_find(struct gateway_prober *prober, enum family family, struct gateway *gateway) {
    struct address destination = address_from_wire(family, unused_prefixes[family]);
    destination.bytes[sizeof(destination.bytes) - 1] = prober->lookup_count;
    prober->lookup_count++;
    struct request request;
    struct nlmsghdr *message = put_header(&request, RTM_GETROUTE, 0);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(message, sizeof(*route));
    route->rtm_family = family_get_number(family);
    route->rtm_dst_len = (uint8_t)(8 * family_get_width(family));
    netlink_put_address(message, RTA_DST, &destination);
    struct gateway found = {};
    int result = netlink_query(prober->socket, message, parse_route, &found);
    if (result < 0)
        return result;
    if (address_is_any(&found.address))
        return -ENETUNREACH;
    *gateway = found;
    return 0;
}

static struct ndmsg *put_neighbour_key(struct nlmsghdr *message, const struct gateway *gateway) {
    struct ndmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
    header->ndm_family = family_get_number(address_get_family(&gateway->address));
    header->ndm_ifindex = (int)gateway->interface_index;
    netlink_put_address(message, NDA_DST, &gateway->address);
    return header;
}

static int parse_neighbour(const struct nlmsghdr *message, void *context) {
    struct neighbour *neighbour = context;
    const struct ndmsg *header = mnl_nlmsg_get_payload(message);
    neighbour->state = header->ndm_state;
    neighbour->flags = header->ndm_flags;
    const struct nlattr *attribute;
    mnl_attr_for_each(attribute, message, sizeof(*header)) {
        if (mnl_attr_get_type(attribute) == NDA_CACHEINFO) {
            const struct nda_cacheinfo *times = mnl_attr_get_payload(attribute);
            neighbour->confirmation_age = times->ndm_confirmed * CLOCK_TICK;
        }
    }
    return MNL_CB_OK;
}

/* The state is NUD_NONE if the kernel has no entry. */
static int read_neighbour(const struct gateway_prober *prober, const struct gateway *gateway,
                          struct neighbour *neighbour) {
    struct request request;
    struct nlmsghdr *message = put_header(&request, RTM_GETNEIGH, 0);
    put_neighbour_key(message, gateway);
    *neighbour = (struct neighbour){.state = NUD_NONE};
    int result = netlink_query(prober->socket, message, parse_neighbour, neighbour);
    return result == -ENOENT ? 0 : result;
}

static bool has_learned_address(const struct neighbour *neighbour) {
    return neighbour->state & (NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE);
}

static int solicit_neighbour(const struct gateway_prober *prober, const struct gateway *gateway) {
    struct neighbour neighbour;
    int result = read_neighbour(prober, gateway, &neighbour);
    if (result < 0)
        return result;
    /* An update would make such an entry dynamic. */
    if (neighbour.state & (NUD_PERMANENT | NUD_NOARP) || neighbour.flags & NTF_EXT_LEARNED)
        return -EOPNOTSUPP;
    struct request request;
    struct nlmsghdr *message = put_header(&request, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE);
    struct ndmsg *header = put_neighbour_key(message, gateway);
    if (has_learned_address(&neighbour)) {
        /* Sends a unicast request, and keeps the link-layer address in use. */
        header->ndm_state = NUD_PROBE;
        /* Clearing NTF_ROUTER would delete the routes from the gateway's advertisements. */
        header->ndm_flags = neighbour.flags & NTF_ROUTER;
    } else {
        /* Starts address resolution, as an outgoing packet does. */
        header->ndm_flags = NTF_USE;
    }
    return netlink_query(prober->socket, message, nullptr, nullptr);
}

int gateway_probe_send(struct gateway_prober *prober, enum family family) {
    int handle = 0;
    while (handle < MAX_GATEWAY_PROBES && prober->probes[handle].sent_at)
        handle++;
    if (handle == MAX_GATEWAY_PROBES)
        return -EBUSY;
    struct gateway_probe probe = {.sent_at = get_monotonic_time()};
    int result = gateway_find(prober, family, &probe.gateway);
    if (result < 0)
        return result;
    result = solicit_neighbour(prober, &probe.gateway);
    if (result < 0)
        return result;
    prober->probes[handle] = probe;
    return handle;
}

/* The state alone does not tell, because a later probe sets it to NUD_PROBE again. */
bool gateway_probe_is_answered(const struct gateway_prober *prober, int handle) {
    assert(handle >= 0 && handle < MAX_GATEWAY_PROBES && prober->probes[handle].sent_at);
    const struct gateway_probe *probe = &prober->probes[handle];
    struct neighbour neighbour;
    if (read_neighbour(prober, &probe->gateway, &neighbour) < 0 || !has_learned_address(&neighbour))
        return false;
    return neighbour.confirmation_age <= get_monotonic_time() - probe->sent_at + CLOCK_TICK;
}

void gateway_probe_close(struct gateway_prober *prober, int handle) {
    assert(handle >= 0 && handle < MAX_GATEWAY_PROBES && prober->probes[handle].sent_at);
    prober->probes[handle] = (struct gateway_probe){};
}
