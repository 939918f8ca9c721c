#include "netlink/conntrack_sysctls.h"

#include "base/file.h"

static bool is_sysctl_enabled(const char *path) {
    AUTO_FREE char *value = file_read_value(path);
    return value && !strings_equal(value, "0");
}

bool conntrack_has_accounting() {
    return is_sysctl_enabled("/proc/sys/net/netfilter/nf_conntrack_acct");
}

bool conntrack_has_events() {
    return is_sysctl_enabled("/proc/sys/net/netfilter/nf_conntrack_events");
}
