/* An abstract socket belongs to its network namespace and is released when its process exits. */
#include "host/instance_lock.h"

#include "host/privilege.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "\0zoneproxy"
static const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET_NAME};
constexpr socklen_t ADDRESS_SIZE = offsetof(struct sockaddr_un, sun_path) + sizeof(SOCKET_NAME) - 1;

/* Anyone can bind the name, so a holder is reported only if it could be an agent. */
int instance_lock_find_holder() {
    struct ucred peer = {.uid = (uid_t)-1};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    if (connect(fd, (const struct sockaddr *)&address, ADDRESS_SIZE) == 0)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    close(fd);
    if (peer.pid)
        return process_has_net_admin(peer.pid) ? peer.pid : 0;
    /* Of a process in another PID namespace only the user is known. */
    return peer.uid == 0 || peer.uid == geteuid() ? -1 : 0;
}

static void close_next_connection(void *context) {
    int fd = accept4(reader_get_fd(context), nullptr, nullptr, SOCK_CLOEXEC);
    if (fd >= 0)
        close(fd);
    else
        reader_pause(context);
}

int instance_lock_acquire(struct reader *lock, struct error *error) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address, ADDRESS_SIZE) == 0 &&
        listen(fd, SOMAXCONN) == 0) {
        reader_open(lock, fd, close_next_connection, lock);
        return 0;
    }
    if (fd >= 0)
        close(fd);
    int pid = instance_lock_find_holder();
    if (pid > 0)
        return FAIL(
            error,
            "another zoneproxy agent (process %d) runs in this network namespace; stop it first",
            pid);
    if (pid < 0)
        return FAIL(error, "another zoneproxy agent runs in this network namespace; stop it first");
    return 0;
}
