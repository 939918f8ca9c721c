#include "migration/legacy_iptables.h"

#include "base/file.h"

#include <netinet/in.h>

#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/netfilter_ipv6/ip6_tables.h>
#include <unistd.h>

static_assert(sizeof(struct ipt_getinfo) == sizeof(struct ip6t_getinfo) &&
                  sizeof(struct ipt_get_entries) == sizeof(struct ip6t_get_entries) &&
                  IPT_SO_GET_INFO == IP6T_SO_GET_INFO,
              "one request serves both families");

/* Only root may read the list, so the systemd unit passes it as a credential. */
static bool has_table(enum family family, const char *table) {
    const char *directory = "/proc/net";
    if (geteuid() != 0)
        directory = string_or_default(getenv("CREDENTIALS_DIRECTORY"), directory);
    AUTO_FREE char *path =
        format_string("%s/%s_tables_names", directory, family == IPV4 ? "ip" : "ip6");
    AUTO_FREE char *names = file_read_value(path);
    return names && strstr(names, table);
}

/* Returns NULL if the table is missing. Asking the kernel for a missing one would create it. */
static struct ipt_get_entries *read_table(enum family family, const char *table,
                                          struct ipt_getinfo *info) {
    if (!has_table(family, table))
        return nullptr;
    int fd = socket(family_get_number(family), SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return nullptr;
    int level = family == IPV4 ? IPPROTO_IP : IPPROTO_IPV6;
    *info = (struct ipt_getinfo){};
    memccpy(info->name, table, '\0', sizeof(info->name) - 1);
    socklen_t size = sizeof(*info);
    struct ipt_get_entries *entries = nullptr;
    if (getsockopt(fd, level, IPT_SO_GET_INFO, info, &size) == 0) {
        size = (socklen_t)(sizeof(*entries) + info->size);
        entries = allocate_zeroed(1, size);
        memcpy(entries->name, info->name, sizeof(entries->name));
        entries->size = info->size;
        if (getsockopt(fd, level, IPT_SO_GET_ENTRIES, entries, &size) < 0)
            free(TAKE(entries));
    }
    close(fd);
    return entries;
}

bool legacy_iptables_has_chain(enum family family, const char *table, const char *chain) {
    struct ipt_getinfo info;
    AUTO_FREE struct ipt_get_entries *entries = read_table(family, table, &info);
    return entries && memmem(entries->entrytable, entries->size, chain, strlen(chain) + 1);
}

static bool is_drop_target(const struct xt_entry_target *target) {
    if (*target->u.user.name)
        return strings_equal(target->u.user.name, "REJECT");
    return ((const struct xt_standard_target *)target)->verdict == -NF_DROP - 1;
}

bool legacy_iptables_drops_forwarding(enum family family) {
    struct ipt_getinfo info;
    AUTO_FREE struct ipt_get_entries *entries = read_table(family, "filter", &info);
    if (!entries)
        return false;
    /* The entry at `underflow` is the policy. */
    bool last_rule_drops = false;
    for (size_t offset = info.hook_entry[NF_INET_FORWARD];;) {
        const char *entry = (const char *)entries->entrytable + offset;
        const struct ipt_entry *ipv4_entry = (const void *)entry;
        const struct ip6t_entry *ipv6_entry = (const void *)entry;
        size_t target_offset =
            family == IPV4 ? ipv4_entry->target_offset : ipv6_entry->target_offset;
        bool drops = is_drop_target((const void *)(entry + target_offset));
        if (offset >= info.underflow[NF_INET_FORWARD])
            return drops || last_rule_drops;
        last_rule_drops = drops;
        offset += family == IPV4 ? ipv4_entry->next_offset : ipv6_entry->next_offset;
    }
}
