#include "dataplane/raw_tcp.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <unistd.h>

/* Segments that wait for neighbour resolution count against it, and must not block the others. */
constexpr int SEND_BUFFER_SIZE = 4 << 20;

int raw_tcp_open(enum family family, struct error *error) {
    int fd =
        socket(family_get_number(family), SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_RAW);
    if (fd < 0) {
        int error_number = errno;
        error_set(error,
                  "drains and dead nodes will not reset connections that only wait: cannot open a "
                  "raw socket: %s%s",
                  strerror(error_number), error_number == EPERM ? "; grant CAP_NET_RAW" : "");
        return -error_number;
    }
    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &SEND_BUFFER_SIZE, sizeof(SEND_BUFFER_SIZE));
    return fd;
}

/* `size` is even. */
static uint32_t sum_words(const void *data, size_t size) {
    const uint8_t *bytes = data;
    uint32_t sum = 0;
    for (size_t offset = 0; offset < size; offset += 2)
        sum += (uint32_t)bytes[offset] << 8 | bytes[offset + 1];
    return sum;
}

static uint16_t compute_checksum(enum family family, const struct tcp_tuple *tuple,
                                 const struct tcphdr *header) {
    size_t width = family_get_width(family);
    uint32_t sum = IPPROTO_TCP + sizeof(*header);
    sum += sum_words(address_get_wire_bytes(&tuple->source.address, family), width);
    sum += sum_words(address_get_wire_bytes(&tuple->destination.address, family), width);
    sum += sum_words(header, sizeof(*header));
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)~sum;
}

union ip_header {
    struct ip ipv4;
    struct ip6_hdr ipv6;
};

/* The kernel fills in the IPv4 header's length, ID and checksum. Returns the header's size. */
static size_t write_ip_header(enum family family, const struct tcp_tuple *tuple,
                              union ip_header *header) {
    const uint8_t *source = address_get_wire_bytes(&tuple->source.address, family);
    const uint8_t *destination = address_get_wire_bytes(&tuple->destination.address, family);
    if (family == IPV4) {
        header->ipv4 = (struct ip){.ip_v = IPVERSION,
                                   .ip_hl = sizeof(struct ip) / 4,
                                   .ip_ttl = IPDEFTTL,
                                   .ip_p = IPPROTO_TCP};
        memcpy(&header->ipv4.ip_src, source, sizeof(struct in_addr));
        memcpy(&header->ipv4.ip_dst, destination, sizeof(struct in_addr));
        return sizeof(header->ipv4);
    }
    header->ipv6 = (struct ip6_hdr){.ip6_flow = htonl(6U << 28),
                                    .ip6_plen = htons(sizeof(struct tcphdr)),
                                    .ip6_nxt = IPPROTO_TCP,
                                    .ip6_hlim = IPDEFTTL};
    memcpy(&header->ipv6.ip6_src, source, sizeof(struct in6_addr));
    memcpy(&header->ipv6.ip6_dst, destination, sizeof(struct in6_addr));
    return sizeof(header->ipv6);
}

static uint32_t get_random_sequence_number() {
    return (uint32_t)get_random_below((usec)UINT32_MAX + 1);
}

void raw_tcp_send(int fd, const struct tcp_tuple *tuple, uint8_t flags) {
    enum family family = address_get_family(&tuple->destination.address);
    struct tcphdr tcp_header = {.th_sport = htons(tuple->source.port),
                                .th_dport = htons(tuple->destination.port),
                                .th_seq = get_random_sequence_number(),
                                .th_ack = flags & TH_ACK ? get_random_sequence_number() : 0,
                                .th_off = sizeof(struct tcphdr) / 4,
                                .th_flags = flags,
                                .th_win = htons(UINT16_MAX)};
    tcp_header.th_sum = htons(compute_checksum(family, tuple, &tcp_header));
    union ip_header ip_header;
    struct iovec parts[] = {
        {.iov_base = &ip_header, .iov_len = write_ip_header(family, tuple, &ip_header)},
        {.iov_base = &tcp_header, .iov_len = sizeof(tcp_header)}};
    struct sockaddr_storage target;
    socklen_t target_size = address_to_socket(&tuple->destination.address, 0, &target);
    struct msghdr message = {.msg_name = &target,
                             .msg_namelen = target_size,
                             .msg_iov = parts,
                             .msg_iovlen = COUNT_OF(parts)};
    (void)sendmsg(fd, &message, 0);
}

/* connect() on a UDP socket only looks up the route. */
int raw_tcp_select_source(const struct socket_address *destination, struct address *source) {
    struct sockaddr_storage remote, local;
    socklen_t size = address_to_socket(&destination->address, destination->port, &remote);
    int fd = socket(remote.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int result = 0;
    if (connect(fd, (struct sockaddr *)&remote, size) < 0 ||
        getsockname(fd, (struct sockaddr *)&local, &size) < 0)
        result = -errno;
    else
        address_from_socket((struct sockaddr *)&local, source);
    close(fd);
    return result;
}
