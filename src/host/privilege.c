#include "host/privilege.h"

#include "base/file.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

bool process_has_net_admin(pid_t pid) {
    struct __user_cap_data_struct sets[2] = {};
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3, .pid = pid};
    if (syscall(SYS_capget, &header, sets) < 0 || !(sets[0].effective & 1U << CAP_NET_ADMIN))
        return false;
    /* Unlike /proc/PID/ns/user, every user may read uid_map. */
    AUTO_FREE char *path = format_string("/proc/%d/uid_map", pid);
    AUTO_FREE char *uid_map = file_read_value(path);
    AUTO_FREE char *own_uid_map = file_read_value("/proc/self/uid_map");
    return strings_equal(uid_map, own_uid_map);
}
