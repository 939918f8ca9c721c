/* A socket filter discards the target's segments before TCP processes them, so that the socket's
 * drop counter records the answer. Resets from the loopback device pass instead: netfilter sends
 * them, with the target's address, for a reject rule in this host's output chain. */
#include "health/prober.h"

#include <errno.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>

/* A socket filter returns the number of bytes to keep. */
enum filter_verdict : uint32_t { FILTER_DROP = 0, FILTER_PASS = UINT32_MAX };

/* ICMPv6 destination unreachable codes of RFC 4443 that glibc does not name. */
constexpr uint8_t ICMP6_DST_UNREACH_POLICY_FAIL = 5;
constexpr uint8_t ICMP6_DST_UNREACH_REJECT_ROUTE = 6;

static int attach_filter(int fd, enum filter_verdict syn_ack_verdict) {
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct tcphdr, th_flags)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_RST, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, syn_ack_verdict),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_AD_OFF + SKF_AD_HATYPE)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARPHRD_LOOPBACK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, FILTER_PASS),
        BPF_STMT(BPF_RET | BPF_K, FILTER_DROP),
    };
    struct sock_fprog program = {.len = COUNT_OF(instructions), .filter = instructions};
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) < 0 ? -errno : 0;
}

void probe_resend(int fd, const struct address *address, uint16_t port) {
    struct sockaddr_storage target;
    socklen_t size = address_to_socket(address, port, &target);
    /* Without a route this fails, and the probe times out like any unanswered one. */
    (void)connect(fd, (struct sockaddr *)&target, size);
}

static int open_socket(const struct address *address) {
    int fd = socket(family_get_number(address_get_family(address)),
                    SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static int send_syn(int fd, const struct address *address, uint16_t port) {
    if (address_get_family(address) == IPV4)
        setsockopt(fd, IPPROTO_IP, IP_RECVERR, &(int){1}, sizeof(int));
    else
        setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &(int){1}, sizeof(int));
    /* Delays the final ACK by 200 ms. With a linger time of 0, close() sends a RST instead. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1, .l_linger = 0},
               sizeof(struct linger));
    probe_resend(fd, address, port);
    return fd;
}

static int send_filtered_syn(const struct address *address, uint16_t port,
                             enum filter_verdict syn_ack_verdict) {
    int fd = open_socket(address);
    if (fd < 0)
        return fd;
    int result = attach_filter(fd, syn_ack_verdict);
    if (result < 0) {
        close(fd);
        return result;
    }
    return send_syn(fd, address, port);
}

int probe_send_unfiltered(const struct address *address, uint16_t port) {
    int fd = open_socket(address);
    return fd < 0 ? fd : send_syn(fd, address, port);
}

int probe_send(const struct address *address, uint16_t port) {
    return send_filtered_syn(address, port, FILTER_DROP);
}

int probe_send_periodic(const struct address *address, uint16_t port) {
    return send_filtered_syn(address, port, FILTER_PASS);
}

static bool is_connected(int fd) {
    struct sockaddr_storage peer;
    return getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0;
}

static uint32_t get_drop_count(int fd) {
    uint32_t counters[SK_MEMINFO_VARS] = {};
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, counters, &(socklen_t){sizeof(counters)});
    return counters[SK_MEMINFO_DROPS];
}

/* Codes that report a missing route or a failed address resolution are not rejections. */
static bool is_rejection(const struct sock_extended_err *error) {
    uint8_t code = error->ee_code;
    if (error->ee_origin == SO_EE_ORIGIN_ICMP && error->ee_type == ICMP_DEST_UNREACH)
        return code == ICMP_PROT_UNREACH || code == ICMP_PORT_UNREACH || code == ICMP_NET_ANO ||
               code == ICMP_HOST_ANO || code == ICMP_PKT_FILTERED;
    if (error->ee_origin == SO_EE_ORIGIN_ICMP6 && error->ee_type == ICMP6_DST_UNREACH)
        return code == ICMP6_DST_UNREACH_ADMIN || code == ICMP6_DST_UNREACH_NOPORT ||
               code == ICMP6_DST_UNREACH_POLICY_FAIL || code == ICMP6_DST_UNREACH_REJECT_ROUTE;
    return false;
}

static bool read_rejection_by_target(int fd) {
    struct sockaddr_storage destination;
    alignas(struct cmsghdr) char
        control[CMSG_SPACE(sizeof(struct sock_extended_err) + sizeof(struct sockaddr_in6))];
    struct msghdr message = {.msg_name = &destination,
                             .msg_namelen = sizeof(destination),
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    if (recvmsg(fd, &message, MSG_ERRQUEUE) < 0 || !CMSG_FIRSTHDR(&message))
        return false;
    struct sock_extended_err *error = (void *)CMSG_DATA((struct cmsghdr *)control);
    struct address target, offender;
    if (!is_rejection(error) || !address_from_socket((struct sockaddr *)&destination, &target) ||
        !address_from_socket(SO_EE_OFFENDER(error), &offender))
        return false;
    return address_equal(&offender, &target);
}

bool probe_is_answered_since(int fd, uint32_t drop_count) {
    return is_connected(fd) || get_drop_count(fd) != drop_count || read_rejection_by_target(fd);
}

bool probe_is_answered(int fd) {
    return probe_is_answered_since(fd, 0);
}

/* Reading an ICMP error clears SO_ERROR, so an ECONNREFUSED that remains is from a reset. */
bool probe_is_answered_unfiltered(int fd) {
    if (is_connected(fd) || read_rejection_by_target(fd))
        return true;
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    return error == ECONNREFUSED;
}

int probe_disconnect(int fd, uint32_t *drop_count) {
    struct sockaddr unspecified = {.sa_family = AF_UNSPEC};
    if (connect(fd, &unspecified, sizeof(unspecified)) < 0)
        return -errno;
    *drop_count = get_drop_count(fd);
    return 0;
}
