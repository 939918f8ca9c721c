/* Classic BPF for conntrack events. Its loads convert from network byte order. The kernel drops
 * what a filter rejects without waking the agent. */
#pragma once

#include "netlink/netlink.h"

#include <linux/filter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

/* These three set A to the offset of an attribute, or to 0 if it is missing. */
#define FIND_EXTENSION(extension, type)                                                            \
    BPF_STMT(BPF_LDX | BPF_IMM, type),                                                             \
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, (uint32_t)(SKF_AD_OFF + (extension)))
#define FIND_ATTRIBUTE(type)                                                                       \
    BPF_STMT(BPF_LD | BPF_IMM, sizeof(struct nlmsghdr) + sizeof(struct nfgenmsg)),                 \
        FIND_EXTENSION(SKF_AD_NLATTR, type)
/* Within the attribute at offset A. */
#define FIND_NESTED(type) FIND_EXTENSION(SKF_AD_NLATTR_NEST, type)
/* Of the attribute at offset A. */
#define LOAD_PAYLOAD(size)                                                                         \
    BPF_STMT(BPF_MISC | BPF_TAX, 0), BPF_STMT(BPF_LD | (size) | BPF_IND, sizeof(struct nlattr))
#define ACCEPT BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)
#define REJECT BPF_STMT(BPF_RET | BPF_K, 0)
#define REJECT_UNLESS_EQUAL(value) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), REJECT

/* Replaces the filter of `fd`. Returns 0 or a negative errno. */
static inline int socket_filter_attach(int fd, struct sock_filter *instructions, size_t count) {
    struct sock_fprog program = {.len = (unsigned short)count, .filter = instructions};
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) < 0 ? -errno : 0;
}
