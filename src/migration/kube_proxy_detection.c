#include "migration/takeover.h"

#include "base/file.h"
#include "host/privilege.h"
#include "migration/legacy_iptables.h"

#include <dirent.h>
#include <net/if.h>

static bool is_same_file(const char *a, const char *b) {
    struct file_stamp left = file_get_stamp(a);
    struct file_stamp right = file_get_stamp(b);
    return left.inode && left.inode == right.inode && left.device == right.device;
}

static bool is_local_kube_proxy(int pid) {
    AUTO_FREE char *name_path = format_string("/proc/%d/comm", pid);
    AUTO_FREE char *name = file_read_value(name_path);
    if (!strings_equal(name, "kube-proxy") || !process_has_net_admin(pid))
        return false;
    /* Unlike /proc/PID/ns/net, every user may stat this, and its inode is the namespace's own. */
    AUTO_FREE char *devices_path = format_string("/proc/%d/net/dev", pid);
    AUTO_FREE char *program_path = format_string("/proc/%d/exe", pid);
    return is_same_file(devices_path, "/proc/self/net/dev") &&
           !is_same_file(program_path, "/proc/self/exe");
}

int kube_proxy_find_process() {
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int found_pid = 0;
    for (const struct dirent *entry = readdir(processes); entry && !found_pid;
         entry = readdir(processes)) {
        int pid = (int)strtol(entry->d_name, nullptr, 10);
        if (pid > 0 && is_local_kube_proxy(pid))
            found_pid = pid;
    }
    closedir(processes);
    return found_pid;
}

int kube_proxy_check_stopped(struct error *error) {
    int pid = kube_proxy_find_process();
    if (!pid)
        return 0;
    return FAIL(error,
                "kube-proxy is still running here (process %d); stop it first, which leaves its "
                "rules in place until zoneproxy has its own",
                pid);
}

int kube_proxy_check_legacy_rules(struct error *error) {
    FOR_EACH_FAMILY(family)
        if (legacy_iptables_has_chain(family, "nat", "KUBE-SERVICES"))
            return FAIL(
                error,
                "kube-proxy has left rules in iptables-legacy, which zoneproxy cannot remove; "
                "run kube-proxy --cleanup with the legacy iptables on its PATH, or reboot");
    if (if_nametoindex("kube-ipvs0"))
        return FAIL(error,
                    "kube-proxy's ipvs mode has left the interface kube-ipvs0, which makes every "
                    "Service address local; run kube-proxy --cleanup, or reboot");
    return 0;
}
