#include "traffic/sampling.h"

#include "netlink/socket_filter.h"

#include <sys/param.h>

/* Accepts if the 64-bit byte counter in the attribute `type` is at least `minimum`. An entry has
 * the counters of both directions, or none. */
#define ACCEPT_IF_BYTES_REACH(type, minimum)                                                       \
    FIND_ATTRIBUTE(type), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1), REJECT,                    \
        FIND_NESTED(CTA_COUNTERS_BYTES), LOAD_PAYLOAD(BPF_W),                                      \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0), ACCEPT,                                      \
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, sizeof(struct nlattr) + sizeof(uint32_t)),              \
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, minimum, 0, 1), ACCEPT

uint64_t sampling_get_weight(struct sampling sampling, uint32_t id) {
    return sampling_get_class(sampling, id) == FLOW_SAMPLED ? sampling_get_interval(sampling) : 0;
}

uint64_t sampling_estimate_bytes(struct sampling sampling, uint32_t id, uint64_t byte_count) {
    uint64_t below_threshold = MIN(byte_count, sampling_get_threshold(sampling));
    return below_threshold * sampling_get_weight(sampling, id) + (byte_count - below_threshold);
}

bool sampling_includes_flow(struct sampling sampling, uint32_t id, uint64_t byte_count) {
    return sampling_get_class(sampling, id) == FLOW_SAMPLED ||
           byte_count > sampling_get_threshold(sampling);
}

int sampling_attach_filter(struct sampling sampling, int fd) {
    uint32_t half_threshold = (uint32_t)MIN(sampling_get_threshold(sampling) / 2, UINT32_MAX);
    struct sock_filter instructions[] = {
        FIND_ATTRIBUTE(CTA_STATUS),
        LOAD_PAYLOAD(BPF_W),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, IPS_DST_NAT),
        REJECT_UNLESS_EQUAL(IPS_DST_NAT),

        FIND_ATTRIBUTE(CTA_ID),
        LOAD_PAYLOAD(BPF_W),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, sampling_get_interval(sampling) - 1, 1, 0),
        ACCEPT,

        ACCEPT_IF_BYTES_REACH(CTA_COUNTERS_ORIG, half_threshold),
        ACCEPT_IF_BYTES_REACH(CTA_COUNTERS_REPLY, half_threshold),
        REJECT,
    };
    return socket_filter_attach(fd, instructions, COUNT_OF(instructions));
}
