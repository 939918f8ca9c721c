#include "drain/drain_queue.h"

#include "drain/schedule.h"

#include <sys/param.h>

constexpr uint32_t MAX_CONNECTION_COUNT = 131072;
constexpr int VISITS_PER_BATCH = 4096;
constexpr usec MIN_SWEEP_INTERVAL = 5 * MILLISECOND;
/* Keeps sweeps of a long queue to a few percent of a core. */
constexpr usec SWEEP_INTERVAL_PER_CONNECTION = 1;
/* A connection that has ended leaves the queue when it is next checked. */
constexpr usec MAX_CHECK_INTERVAL = MINUTE;

static_assert(sizeof(struct connection_key) == 2 * sizeof(struct address) + 3 * sizeof(uint16_t),
              "it must have no padding");

struct queued_connection {
    struct connection_key key;
    usec first_seen_at, due;
    UT_hash_handle hh;
};

static struct drain_schedule get_schedule(const struct drain_queue *queue,
                                          const struct connection_key *key,
                                          const struct flow_coverage *coverage,
                                          usec first_seen_at) {
    struct drained_connection connection = {.first_seen_at = first_seen_at,
                                            .offset = (uint16_t)hash_bytes(key, sizeof(*key)),
                                            .is_direct = coverage->direct_endpoint != nullptr};
    struct drain_schedule schedule = NO_DRAIN;
    FOR_EACH_COVERING_SHIFT(rank, *coverage)
        drain_schedule_add_shift(&schedule, &queue->inputs->routing->shifts->items[*rank],
                                 connection);
    return schedule;
}

static bool has_drain(struct drain_schedule schedule) {
    return schedule.reset_at != NEVER || schedule.idle_timeout != NEVER;
}

static usec get_due_time(struct drain_schedule schedule, struct activity activity,
                         size_t connection_count, usec now) {
    usec due = drain_get_next_check_time(schedule, activity, connection_count, now);
    return MIN(due, now + MAX_CHECK_INTERVAL);
}

void drain_queue_add(struct drain_queue *queue, const struct flow *flow,
                     const struct flow_coverage *coverage, usec scan_started_at) {
    struct connection_key key = flow_get_connection_key(flow);
    struct queued_connection *connection;
    HASH_FIND(hh, queue->connections, &key, sizeof(key), connection);
    struct drain_schedule schedule = get_schedule(
        queue, &key, coverage, connection ? connection->first_seen_at : scan_started_at);
    uint32_t connection_count = HASH_COUNT(queue->connections);
    if (!has_drain(schedule) || !connection_io_supports_resets(queue->io, flow) ||
        (!connection && connection_count == MAX_CONNECTION_COUNT))
        return;
    if (!connection) {
        connection = NEW(struct queued_connection);
        *connection =
            (struct queued_connection){.key = key, .first_seen_at = scan_started_at, .due = NEVER};
        HASH_ADD(hh, queue->connections, key, sizeof(key), connection);
    }
    if (schedule.idle_timeout != NEVER)
        connection_io_watch(queue->io, flow);
    usec due = get_due_time(schedule, (struct activity){}, connection_count, scan_started_at);
    connection->due = MIN(connection->due, due);
    queue->earliest_due = MIN(queue->earliest_due, due);
}

/* Decides on the kernel's current state, and resets without yielding, so that a request can pass
 * between the two for microseconds only. Returns whether the connection stays in the queue. */
static bool check_connection(struct drain_queue *queue, struct queued_connection *connection,
                             usec now) {
    struct flow flow;
    struct flow_coverage coverage;
    if (!connection_io_read_flow(queue->io, &connection->key, &flow) ||
        !flow_find_coverage(queue->inputs, &flow, &coverage))
        return false;
    struct drain_schedule schedule =
        get_schedule(queue, &connection->key, &coverage, connection->first_seen_at);
    struct activity activity = {};
    if (schedule.idle_timeout != NEVER)
        activity = connection_io_read_activity(queue->io, &flow);
    enum drain_action action = drain_get_action(schedule, activity, now);
    if (action == DRAIN_KEEP) {
        connection->due = get_due_time(schedule, activity, HASH_COUNT(queue->connections), now);
        return has_drain(schedule);
    }
    enum reset_cause cause =
        action == DRAIN_RESET_IDLE ? RESET_CAUSE_DRAIN_IDLE : RESET_CAUSE_DRAIN;
    connection_io_reset(queue->io, &flow,
                        (struct reset_order){.scope = coverage.reset_scope, .cause = cause});
    return false;
}

static void remove_connection(struct drain_queue *queue, struct queued_connection *connection) {
    UNHASH(queue->connections, connection);
    free(connection);
}

static void schedule_next_sweep(struct drain_queue *queue, usec now) {
    if (!queue->connections) {
        connection_io_report_resets(queue->io);
        return;
    }
    usec interval =
        MIN_SWEEP_INTERVAL + HASH_COUNT(queue->connections) * SWEEP_INTERVAL_PER_CONNECTION;
    timer_start_at(&queue->timer, MAX(queue->earliest_due, now + interval));
}

static void run_batch(void *context) {
    struct drain_queue *queue = context;
    usec now = get_monotonic_time();
    if (!queue->cursor) {
        queue->cursor = queue->connections;
        queue->earliest_due = NEVER;
    }
    int check_count = 0;
    for (int visit_count = 0;
         queue->cursor && visit_count < VISITS_PER_BATCH && check_count < CONNECTIONS_PER_BATCH;
         visit_count++) {
        struct queued_connection *connection = queue->cursor;
        if (!connection_io_can_reset(queue->io)) {
            timer_start_after(&queue->timer, RESET_BACKLOG_DELAY);
            return;
        }
        queue->cursor = connection->hh.next;
        bool is_retained = true;
        if (connection->due <= now) {
            check_count++;
            is_retained = check_connection(queue, connection, now);
        }
        if (is_retained)
            queue->earliest_due = MIN(queue->earliest_due, connection->due);
        else
            remove_connection(queue, connection);
    }
    if (queue->cursor)
        timer_start_at(&queue->timer, now + BATCH_INTERVAL);
    else
        schedule_next_sweep(queue, now);
}

void drain_queue_start_sweep(struct drain_queue *queue) {
    if (queue->connections && !queue->cursor)
        timer_start_at(&queue->timer, queue->earliest_due);
}

void drain_queue_open(struct drain_queue *queue, const struct flow_inputs *inputs,
                      struct connection_io *io) {
    *queue = (struct drain_queue){.inputs = inputs, .io = io, .earliest_due = NEVER};
    timer_open(&queue->timer, run_batch, queue);
}

void drain_queue_clear(struct drain_queue *queue) {
    FOR_EACH_HASHED(connection, queue->connections)
        remove_connection(queue, connection);
    queue->cursor = nullptr;
    queue->earliest_due = NEVER;
    timer_stop(&queue->timer);
}

void drain_queue_close(struct drain_queue *queue) {
    drain_queue_clear(queue);
    timer_close(&queue->timer);
}
