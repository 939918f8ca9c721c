#include "sysctl/sysctl.h"

#include "base/file.h"
#include "netlink/netlink.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define CONNTRACK_PREFIX "/proc/sys/net/netfilter/nf_conntrack_"

constexpr int SCALED_MAX_LIMIT = 1'048'576;

static int write_number(const char *path, int64_t value) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = dprintf(fd, "%" PRId64 "\n", value) < 0 ? -errno : 0;
    close(fd);
    return result;
}

struct conntrack_sysctl {
    const char *name; /* after CONNTRACK_PREFIX */
    int64_t value;    /* 0 leaves it unchanged */
    bool is_minimum;  /* a higher current value stays */
};

static int set_sysctl(struct conntrack_sysctl sysctl, struct error *error) {
    if (!sysctl.value)
        return 0;
    AUTO_FREE char *path = format_string(CONNTRACK_PREFIX "%s", sysctl.name);
    AUTO_FREE char *text = file_read_value(path);
    int64_t current = -1;
    integer_parse(string_or_default(text, ""), 0, INT64_MAX, &current);

    if (current == sysctl.value || (sysctl.is_minimum && current > sysctl.value))
        return 0;
    int result = write_number(path, sysctl.value);
    if (result < 0)
        error_set(error,
                  "cannot set net.netfilter.nf_conntrack_%s to %" PRId64 ": %s; set it on the host",
                  sysctl.name, sysctl.value, strerror(-result));
    return result;
}

static int64_t get_entry_limit(const struct conntrack_config *config) {
    int64_t scaled = config->max_per_core * sysconf(_SC_NPROCESSORS_ONLN);
    if (scaled > SCALED_MAX_LIMIT)
        scaled = SCALED_MAX_LIMIT;
    return !scaled || scaled > config->min ? scaled : config->min;
}

/* Logs each failure at `priority`, and returns whether all succeeded. */
static bool set_sysctls(const struct config *settings, int priority) {
    const struct conntrack_config *config = &settings->conntrack;
    int64_t limit = get_entry_limit(config);
    struct error error;
    int result = set_sysctl(
        (struct conntrack_sysctl){.name = "max", .value = limit, .is_minimum = true}, &error);
    if (result == 0)
        result = set_sysctl(
            (struct conntrack_sysctl){.name = "buckets", .value = limit / 4, .is_minimum = true},
            &error);
    /* These two belong to the whole machine, so they are read-only where a node is a container. */
    bool succeeded = result != -ENOENT;
    if (result < 0)
        log_at(succeeded ? LOG_WARNING : priority, "%s", error.message);

    const struct conntrack_sysctl sysctls[] = {
        {.name = "tcp_timeout_established", .value = config->tcp_established_timeout / SECOND},
        {.name = "tcp_timeout_close_wait", .value = config->tcp_close_wait_timeout / SECOND},
        {.name = "tcp_be_liberal", .value = config->tcp_be_liberal ? 1 : 0},
        {.name = "udp_timeout", .value = config->udp_timeout / SECOND},
        {.name = "udp_timeout_stream", .value = config->udp_stream_timeout / SECOND},
        /* The packet counters tell a stalled connection from a busy one, and a refused connect from
           an evicted one. */
        {.name = "acct", .value = settings->probe.enabled || settings->ejects_endpoints ? 1 : 0},
    };
    FOR_EACH_IN(sysctl, sysctls, COUNT_OF(sysctls)) {
        if (set_sysctl(*sysctl, &error) < 0) {
            log_at(priority, "%s", error.message);
            succeeded = false;
        }
    }
    return succeeded;
}

void sysctls_apply(const struct config *config) {
    set_sysctls(config, LOG_WARNING);
}

/* Any ctnetlink request makes the kernel load nf_conntrack_netlink, and with it nf_conntrack. */
static int load_conntrack_module(struct error *error) {
    struct mnl_socket *socket = nullptr;
    if (netlink_open(&socket, error) < 0)
        return -EINVAL;
    struct request request;
    int result = netlink_query(socket,
                               netlink_put_header(&request, NFNL_SUBSYS_CTNETLINK,
                                                  IPCTNL_MSG_CT_GET_STATS, AF_UNSPEC, NLM_F_ACK),
                               nullptr, nullptr);
    netlink_close(&socket);
    return result < 0 ? FAIL(error, "%s", strerror(-result)) : 0;
}

bool sysctls_initialize(const struct config *config) {
    struct error error;
    if (access(CONNTRACK_PREFIX "max", F_OK) < 0 && load_conntrack_module(&error) < 0)
        log_warning("cannot load the nf_conntrack module: %s", error.message);
    return set_sysctls(config, LOG_ERR);
}

void process_limits_apply(const struct config *config) {
    write_number("/proc/self/oom_score_adj", config->oom_score_adjustment);
    struct rlimit file_limit;
    if (getrlimit(RLIMIT_NOFILE, &file_limit) == 0) {
        file_limit.rlim_cur = file_limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &file_limit);
    }
}
