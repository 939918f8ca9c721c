#include "health/event_filters.h"

#include "netlink/socket_filter.h"

/* The scratch memory. */
enum { SLOT_TUPLE, SLOT_ADDRESSES, SLOT_KEY };

typedef VECTOR(struct sock_filter) instruction_vector;

sample_key flow_get_sample_key(const struct flow *flow) {
    const struct frontend *frontend = &flow->original_destination;
    uint32_t last_word;
    memcpy(&last_word, address_get_wire_bytes(&frontend->address, IPV4), sizeof(last_word));
    return flow->is_translated ? ntohl(last_word) ^ (uint32_t)frontend->port << 16 : 0;
}

/* Sets A to flow_get_sample_key(). */
static const struct sock_filter load_key[] = {
    FIND_ATTRIBUTE(CTA_TUPLE_ORIG),
    BPF_STMT(BPF_ST, SLOT_TUPLE),
    FIND_NESTED(CTA_TUPLE_PROTO),
    FIND_NESTED(CTA_PROTO_DST_PORT),
    LOAD_PAYLOAD(BPF_H),
    BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 16),
    BPF_STMT(BPF_ST, SLOT_KEY),

    BPF_STMT(BPF_LD | BPF_MEM, SLOT_TUPLE),
    FIND_NESTED(CTA_TUPLE_IP),
    BPF_STMT(BPF_ST, SLOT_ADDRESSES),
    FIND_NESTED(CTA_IP_V4_DST),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 4),
    BPF_STMT(BPF_LD | BPF_MEM, SLOT_ADDRESSES),
    FIND_NESTED(CTA_IP_V6_DST),
    BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, sizeof(struct in6_addr) - sizeof(uint32_t)),
    LOAD_PAYLOAD(BPF_W),
    BPF_STMT(BPF_LDX | BPF_MEM, SLOT_KEY),
    BPF_STMT(BPF_ALU | BPF_XOR | BPF_X, 0),
    BPF_STMT(BPF_ST, SLOT_KEY),

    FIND_ATTRIBUTE(CTA_STATUS),
    LOAD_PAYLOAD(BPF_W),
    BPF_STMT(BPF_ALU | BPF_AND | BPF_K, IPS_DST_NAT),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0),
    BPF_STMT(BPF_LD | BPF_MEM, SLOT_KEY),
};

constexpr int SAMPLING_LENGTH = 4;

static void append_sampling(instruction_vector *program, uint32_t shift) {
    const struct sock_filter sampling[SAMPLING_LENGTH] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_AD_OFF + SKF_AD_RANDOM)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, (1U << shift) - 1, 1, 0),
        ACCEPT,
        REJECT,
    };
    APPEND(*program, sampling, COUNT_OF(sampling));
}

int event_filter_attach_sampling(int fd, const struct sample_limits *limits) {
    instruction_vector program = {};
    if (limits->key_count)
        APPEND(program, load_key, COUNT_OF(load_key));
    FOR_EACH_IN(limit, &limits->keys[0], limits->key_count) {
        PUSH(program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, limit->key, 0,
                                                   SAMPLING_LENGTH));
        append_sampling(&program, limit->shift);
    }
    append_sampling(&program, limits->default_shift);
    int result = socket_filter_attach(fd, program.items, program.count);
    RELEASE(program);
    return result;
}

int event_filter_attach_unanswered(int fd) {
    struct sock_filter instructions[] = {
        FIND_ATTRIBUTE(CTA_STATUS),
        LOAD_PAYLOAD(BPF_W),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, IPS_DST_NAT | IPS_SEEN_REPLY),
        REJECT_UNLESS_EQUAL(IPS_DST_NAT),

        FIND_ATTRIBUTE(CTA_TUPLE_ORIG),
        FIND_NESTED(CTA_TUPLE_PROTO),
        FIND_NESTED(CTA_PROTO_NUM),
        LOAD_PAYLOAD(BPF_B),
        REJECT_UNLESS_EQUAL(IPPROTO_TCP),

        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_pid)),
        REJECT_UNLESS_EQUAL(0),
        ACCEPT,
    };
    return socket_filter_attach(fd, instructions, COUNT_OF(instructions));
}
