#include "netlink/conntrack_stats.h"

#include <linux/netfilter/nfnetlink_conntrack.h>

static uint32_t get_counter(const struct nlmsghdr *message, uint16_t type) {
    const struct nlattr *attribute = netlink_get_attribute(message, type);
    return attribute ? ntohl(mnl_attr_get_u32(attribute)) : 0;
}

static int parse_global_stats(const struct nlmsghdr *message, void *context) {
    struct conntrack_stats *stats = context;
    stats->entry_count = get_counter(message, CTA_STATS_GLOBAL_ENTRIES);
    stats->entry_limit = get_counter(message, CTA_STATS_GLOBAL_MAX_ENTRIES);
    return MNL_CB_OK;
}

static int add_cpu_stats(const struct nlmsghdr *message, void *context) {
    struct conntrack_stats *stats = context;
    stats->drop_count += get_counter(message, CTA_STATS_DROP);
    stats->early_drop_count += get_counter(message, CTA_STATS_EARLY_DROP);
    stats->insert_failure_count += get_counter(message, CTA_STATS_INSERT_FAILED);
    return MNL_CB_OK;
}

int conntrack_read_stats(struct mnl_socket *socket, struct conntrack_stats *stats) {
    *stats = (struct conntrack_stats){};
    struct request request;
    const struct nlmsghdr *message = netlink_put_header(
        &request, NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_STATS, AF_UNSPEC, NLM_F_ACK);
    int result = netlink_query(socket, message, parse_global_stats, stats);
    if (result < 0)
        return result;
    message = netlink_put_header(&request, NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET_STATS_CPU,
                                 AF_UNSPEC, NLM_F_DUMP);
    return netlink_query(socket, message, add_cpu_stats, stats);
}
