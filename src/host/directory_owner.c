#include "host/directory_owner.h"

#include "base/log.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

void directory_take_ownership(const char *path) {
    if (faccessat(AT_FDCWD, path, R_OK | W_OK | X_OK, AT_EACCESS) == 0 || errno != EACCES)
        return;
    DIR *directory = chown(path, geteuid(), getegid()) == 0 ? opendir(path) : nullptr;
    if (!directory) {
        log_warning("%s belongs to another user, and cannot be taken over: %s; grant CAP_CHOWN",
                    path, strerror(errno));
        return;
    }
    for (const struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        AUTO_FREE char *entry_path = format_string("%s/%s", path, entry->d_name);
        if (!strings_equal(entry->d_name, "..") && lchown(entry_path, geteuid(), getegid()) < 0)
            log_warning("cannot take over %s: %s", entry_path, strerror(errno));
    }
    closedir(directory);
}
