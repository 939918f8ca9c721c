/* The handles below MAX_GATEWAY_PROBES are the gateway prober's. The others are file descriptors
 * plus that number. */
#include "health/probe_sender.h"

#include "health/prober.h"

#include <unistd.h>

/* For each family. It covers a tick without an outage. */
constexpr uint32_t MAX_IDLE_SOCKETS = 100;

struct probe_socket {
    uint32_t drop_count;
    enum family family;
    bool is_answered;
};

int probe_sender_open(struct probe_sender *sender, struct error *error) {
    return gateway_prober_open(&sender->gateways, error);
}

void probe_sender_close(struct probe_sender *sender) {
    gateway_prober_close(&sender->gateways);
    FOR_EACH_FAMILY(family) {
        FOR_EACH(fd, sender->idle_fds[family])
            close(*fd);
        RELEASE(sender->idle_fds[family]);
    }
    RELEASE(sender->sockets);
}

static int send_on_new_socket(struct probe_sender *sender, const struct probe_target *target) {
    int fd = probe_send_periodic(&target->address, target->port);
    if (fd < 0)
        return fd;
    while (sender->sockets.count <= (uint32_t)fd)
        PUSH(sender->sockets, (struct probe_socket){});
    sender->sockets.items[fd] =
        (struct probe_socket){.family = address_get_family(&target->address)};
    return fd + MAX_GATEWAY_PROBES;
}

int probe_sender_send(struct probe_sender *sender, const struct probe_target *target) {
    enum family family = address_get_family(&target->address);
    if (!target->port)
        return gateway_probe_send(&sender->gateways, family);
    if (!sender->idle_fds[family].count)
        return send_on_new_socket(sender, target);
    int fd = sender->idle_fds[family].items[--sender->idle_fds[family].count];
    sender->sockets.items[fd].is_answered = false;
    probe_resend(fd, &target->address, target->port);
    return fd + MAX_GATEWAY_PROBES;
}

bool probe_sender_is_answered(struct probe_sender *sender, int handle) {
    if (handle < MAX_GATEWAY_PROBES)
        return gateway_probe_is_answered(&sender->gateways, handle);
    int fd = handle - MAX_GATEWAY_PROBES;
    struct probe_socket *socket = &sender->sockets.items[fd];
    socket->is_answered = probe_is_answered_since(fd, socket->drop_count);
    return socket->is_answered;
}

/* The socket of an unanswered probe may hold errors, so it is not reused. */
void probe_sender_end_probe(struct probe_sender *sender, int handle) {
    if (handle < MAX_GATEWAY_PROBES) {
        gateway_probe_close(&sender->gateways, handle);
        return;
    }
    int fd = handle - MAX_GATEWAY_PROBES;
    struct probe_socket *socket = &sender->sockets.items[fd];
    if (socket->is_answered && sender->idle_fds[socket->family].count < MAX_IDLE_SOCKETS &&
        probe_disconnect(fd, &socket->drop_count) == 0)
        PUSH(sender->idle_fds[socket->family], fd);
    else
        close(fd);
}
