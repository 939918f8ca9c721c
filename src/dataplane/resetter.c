/* A peer accepts a RST only with its exact sequence number, which conntrack does not export. So the
 * peer is made to send that number to this host's kernel:
 *
 * 1. The connection's conntrack entry is replaced by one for each peer, which maps the other end of
 *    the connection to a port of this host.
 * 2. A probe with random sequence numbers goes from that port to the peer, which answers with an
 *    ACK (RFC 5961, section 4).
 * 3. The port has no such connection, so the kernel answers that ACK, and any other segment, with a
 *    matching RST. A listener on the port does the same.
 *
 * Without its entry a probe is not translated, so it cannot reach a later connection. */
#include "dataplane/resetter.h"

#include "dataplane/raw_tcp.h"

#include <netinet/tcp.h>
#include <unistd.h>

constexpr size_t MAX_PENDING_COUNT = 50'000;
/* At most 32,000 connections a second, with a probe and a RST for each peer. */
constexpr int BATCH_SIZE = 4;
constexpr usec BATCH_INTERVAL = MILLISECOND / 8;
/* Below the default ephemeral range. Concurrent resets of one backend each need their own port. */
constexpr uint16_t FIRST_LOCAL_PORT = 1024;
constexpr uint16_t LOCAL_PORT_COUNT = 32768 - FIRST_LOCAL_PORT;
constexpr int MAX_MAPPING_ATTEMPTS = 8;
/* Until the RST, which shortens it to nf_conntrack_tcp_timeout_close. It covers the longest
 * retransmission timeout of a client that no probe has reached. */
constexpr uint32_t CLIENT_TIMEOUT_SECONDS = 120;
constexpr uint32_t BACKEND_TIMEOUT_SECONDS = 10;

enum peer_role { PEER_CLIENT, PEER_BACKEND, PEER_ROLE_COUNT };

/* Stateful firewalls on the path pass a repeated handshake segment, but often no other segment
 * outside the window. An ACK is exempt from net.ipv4.tcp_challenge_ack_limit, and is never answered
 * with a SYN-ACK. Linux answers either kind at most once in 500 ms for each socket. */
static const struct attempt {
    usec delay; /* after the previous attempt */
    uint8_t flags[PEER_ROLE_COUNT];
} attempts[RESET_ATTEMPT_COUNT] = {
    {.delay = 0, .flags = {[PEER_CLIENT] = TH_SYN | TH_ACK, [PEER_BACKEND] = TH_SYN}},
    {.delay = 550 * MILLISECOND, .flags = {[PEER_CLIENT] = TH_ACK, [PEER_BACKEND] = TH_ACK}},
    {.delay = 550 * MILLISECOND,
     .flags = {[PEER_CLIENT] = TH_SYN | TH_ACK, [PEER_BACKEND] = TH_ACK}},
    {.delay = 2 * SECOND, .flags = {[PEER_CLIENT] = TH_SYN | TH_ACK, [PEER_BACKEND] = TH_ACK}},
};

struct pending_reset {
    struct pending_reset *prev, *next;
    usec due;
    struct flow flow;
    struct reset_order order;
    /* The source of each peer's probes. The port is 0 for a peer without a mapping. */
    struct socket_address sources[PEER_ROLE_COUNT];
};

/* The tuple of the packets that the peer sends. */
static struct tcp_tuple get_peer_tuple(const struct flow *flow, enum peer_role role) {
    return role == PEER_CLIENT ? flow_get_original_tuple(flow) : flow_get_reply_tuple(flow);
}

/* Conntrack passes a SYN only in the original direction, and a SYN-ACK only in the other one. */
static struct tcp_mapping make_mapping(const struct flow *flow, enum peer_role role,
                                       struct socket_address source) {
    struct tcp_tuple from_peer = get_peer_tuple(flow, role);
    struct tcp_tuple to_peer = {.source = source, .destination = from_peer.source};
    if (role == PEER_CLIENT)
        return (struct tcp_mapping){.original = from_peer,
                                    .reply = to_peer,
                                    .zone = flow->zone,
                                    .timeout_seconds = CLIENT_TIMEOUT_SECONDS};
    return (struct tcp_mapping){.original = to_peer,
                                .reply = from_peer,
                                .zone = flow->zone,
                                .timeout_seconds = BACKEND_TIMEOUT_SECONDS,
                                .passes_syn = true};
}

static int create_mapping(struct resetter *resetter, struct pending_reset *reset,
                          enum peer_role role) {
    struct tcp_tuple from_peer = get_peer_tuple(&reset->flow, role);
    struct socket_address source;
    int result = raw_tcp_select_source(&from_peer.source, &source.address);
    if (result < 0)
        return result;
    for (int attempt = 0; attempt < MAX_MAPPING_ATTEMPTS; attempt++) {
        source.port = (uint16_t)(FIRST_LOCAL_PORT + get_random_below(LOCAL_PORT_COUNT));
        struct tcp_mapping mapping = make_mapping(&reset->flow, role, source);
        result = conntrack_create_mapping(resetter->socket, &mapping);
        if (result == 0)
            reset->sources[role] = source;
        if (result != -EEXIST)
            break;
        /* The port is taken, or a segment has created an entry since the deletion. */
        conntrack_delete_tuple(resetter->socket, &from_peer, reset->flow.zone);
    }
    return result;
}

static void map_peer(struct resetter *resetter, struct pending_reset *reset, enum peer_role role) {
    int result = create_mapping(resetter, reset, role);
    if (result < 0)
        log_once(&resetter->error_filter, LOG_WARNING,
                 "cannot reset one end of a connection, whose conntrack entry is only deleted: %s",
                 strerror(-result));
}

/* Returns false if the connection has ended since it was added, or no peer could be mapped. */
static bool replace_entry(struct resetter *resetter, struct pending_reset *reset) {
    if (conntrack_delete_flow(resetter->socket, &reset->flow) < 0)
        return false;
    map_peer(resetter, reset, PEER_CLIENT);
    if (reset->order.scope == RESET_BOTH_ENDS)
        map_peer(resetter, reset, PEER_BACKEND);
    if (!reset->sources[PEER_CLIENT].port && !reset->sources[PEER_BACKEND].port)
        return false;
    reset_report_add(&resetter->report, reset->order.cause, &reset->flow);
    return true;
}

static void send_probes(const struct resetter *resetter, const struct pending_reset *reset,
                        const struct attempt *attempt) {
    for (enum peer_role role = 0; role < PEER_ROLE_COUNT; role++) {
        struct tcp_tuple tuple = {.source = reset->sources[role],
                                  .destination = get_peer_tuple(&reset->flow, role).source};
        if (tuple.source.port)
            raw_tcp_send(resetter->raw_fd, &tuple, attempt->flags[role]);
    }
}

static void enqueue_reset(struct resetter *resetter, struct pending_reset *reset, size_t index) {
    reset->due = get_monotonic_time() + attempts[index].delay;
    DL_APPEND(resetter->queues[index], reset);
    resetter->pending_count++;
}

static struct pending_reset *dequeue_reset(struct resetter *resetter, size_t index) {
    struct pending_reset *reset = resetter->queues[index];
    DL_DELETE(resetter->queues[index], reset);
    resetter->pending_count--;
    return reset;
}

/* Every attempt is made, because the loss of a RST cannot be observed. */
static void run_attempt(struct resetter *resetter, struct pending_reset *owned_reset,
                        size_t index) {
    AUTO_FREE struct pending_reset *reset = owned_reset;
    if (index == 0 && !replace_entry(resetter, reset))
        return;
    send_probes(resetter, reset, &attempts[index]);
    if (index + 1 < RESET_ATTEMPT_COUNT)
        enqueue_reset(resetter, TAKE(reset), index + 1);
}

static usec get_due_time(const struct resetter *resetter, size_t index) {
    return resetter->queues[index] ? resetter->queues[index]->due : NEVER;
}

static void flush_requested_report(struct resetter *resetter) {
    if (!resetter->is_report_requested || resetter->queues[0])
        return;
    resetter->is_report_requested = false;
    reset_report_flush(&resetter->report);
}

/* First attempts take precedence over retries. */
static void run_batch(void *context) {
    struct resetter *resetter = context;
    usec now = get_monotonic_time(), next_due = NEVER;
    int attempt_count = 0;
    for (size_t index = 0; index < RESET_ATTEMPT_COUNT; index++) {
        for (; attempt_count < BATCH_SIZE && get_due_time(resetter, index) <= now; attempt_count++)
            run_attempt(resetter, dequeue_reset(resetter, index), index);
        if (get_due_time(resetter, index) < next_due)
            next_due = get_due_time(resetter, index);
    }
    flush_requested_report(resetter);
    usec earliest_start = now + BATCH_INTERVAL;
    timer_start_at(&resetter->timer, next_due > earliest_start ? next_due : earliest_start);
    if (!resetter->pending_count)
        log_filter_reset(&resetter->error_filter);
}

bool resetter_has_capacity(const struct resetter *resetter) {
    return resetter->pending_count < MAX_PENDING_COUNT;
}

static struct pending_reset *create_reset(const struct flow *flow, struct reset_order order) {
    assert(order.scope != RESET_NOTHING);
    struct pending_reset *reset = NEW(struct pending_reset);
    *reset = (struct pending_reset){.flow = *flow, .order = order};
    return reset;
}

bool resetter_add(struct resetter *resetter, const struct flow *flow, struct reset_order order) {
    assert(resetter_is_enabled(resetter));
    if (!resetter_has_capacity(resetter))
        return false;
    if (!resetter->queues[0])
        timer_start_within(&resetter->timer, BATCH_INTERVAL);
    enqueue_reset(resetter, create_reset(flow, order), 0);
    return true;
}

void resetter_reset_now(struct resetter *resetter, const struct flow *flow,
                        struct reset_order order) {
    assert(resetter_is_enabled(resetter) && resetter_has_capacity(resetter));
    run_attempt(resetter, create_reset(flow, order), 0);
    timer_start_within(&resetter->timer, attempts[1].delay);
}

void resetter_request_report(struct resetter *resetter) {
    resetter->is_report_requested = true;
    flush_requested_report(resetter);
}

void resetter_init(struct resetter *resetter, struct mnl_socket *socket) {
    *resetter = (struct resetter){.socket = socket, .raw_fd = -1};
    timer_open(&resetter->timer, run_batch, resetter);
}

int resetter_enable(struct resetter *resetter, enum family family, struct error *error) {
    assert(!resetter_is_enabled(resetter));
    resetter->raw_fd = raw_tcp_open(family, error);
    return resetter_is_enabled(resetter) ? 0 : resetter->raw_fd;
}

void resetter_release(struct resetter *resetter) {
    reset_report_flush(&resetter->report);
    for (size_t index = 0; index < RESET_ATTEMPT_COUNT; index++)
        while (resetter->queues[index])
            free(dequeue_reset(resetter, index));
    timer_close(&resetter->timer);
    if (resetter_is_enabled(resetter))
        close(resetter->raw_fd);
}
