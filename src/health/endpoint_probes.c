#include "health/endpoint_probes.h"

#include "health/prober.h"

#include <unistd.h>

constexpr unsigned MAX_PENDING_COUNT = 1000;

struct endpoint_probe {
    struct monitored_node *node;
    usec send_time;
    int fd;
    uint16_t source_port, destination_port;
};

static uint16_t get_source_port(int fd) {
    struct sockaddr_in6 source = {}; /* both families have the port at the same offset */
    getsockname(fd, (struct sockaddr *)&source, &(socklen_t){sizeof(source)});
    return ntohs(source.sin6_port);
}

void endpoint_probes_send(struct endpoint_probes *probes, struct monitored_node *node,
                          const struct frontend *backend, usec now) {
    if (probes->pending.count == MAX_PENDING_COUNT)
        return;
    int fd = probe_send(&backend->address, backend->port);
    if (fd < 0)
        return;
    node->references++;
    node->endpoint_probe_time = now;
    PUSH(probes->pending, (struct endpoint_probe){.node = node,
                                                  .send_time = now,
                                                  .fd = fd,
                                                  .source_port = get_source_port(fd),
                                                  .destination_port = backend->port});
}

static void close_probe(const struct endpoint_probe *probe) {
    close(probe->fd);
    probe->node->references--;
}

void endpoint_probes_collect(struct endpoint_probes *probes, usec now) {
    uint32_t kept_count = 0;
    FOR_EACH(probe, probes->pending) {
        bool is_answered = probe_is_answered(probe->fd);
        if (is_answered)
            monitored_node_record_answer(probes->nodes, probe->node, probe->send_time);
        if (is_answered || now - probe->send_time >= MAX_PROBE_RTT)
            close_probe(probe);
        else
            probes->pending.items[kept_count++] = *probe;
    }
    probes->pending.count = kept_count;
}

bool endpoint_probes_contain(const struct endpoint_probes *probes, const struct flow *flow) {
    FOR_EACH(probe, probes->pending)
        if (probe->source_port == flow->client_port &&
            probe->destination_port == flow->backend_port)
            return true;
    return false;
}

void endpoint_probes_release(struct endpoint_probes *probes) {
    FOR_EACH(probe, probes->pending)
        close_probe(probe);
    RELEASE(probes->pending);
}
