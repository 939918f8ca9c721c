#include "drain/rebalancer.h"

#include "base/event_log.h"
#include "base/intern.h"

#include <sys/param.h>

constexpr int ROUND_COUNT = 40;
/* Clients have to reconnect between two rounds. */
constexpr usec MIN_ROUND_INTERVAL = 50 * MILLISECOND;
constexpr usec MAX_ROUND_INTERVAL = 10 * SECOND;
constexpr int STEPS_PER_BATCH = 512;

enum rebalance_phase {
    REBALANCE_SHIFTED, /* its shift is active or overridden */
    REBALANCE_WAITING, /* for the next round */
    REBALANCE_COUNTING,
    REBALANCE_RESETTING,
};

/* Times are monotonic. */
struct rebalance {
    char *shift_name, *target_name;
    struct rebalance_target target;
    usec duration;
    enum rebalance_phase phase;
    usec started_at, next_round_at;
    struct pool_set pools;
    struct pool_entry *cursor; /* while resetting */
    UT_hash_handle hh;
};

static void remove_rebalance(struct rebalancer *rebalancer, struct rebalance *rebalance) {
    UNHASH(rebalancer->rebalances, rebalance);
    pool_set_release(&rebalance->pools);
    if (rebalance->target.zone)
        intern_release(rebalance->target.zone);
    strings_release(&rebalance->target.nodes);
    free(rebalance->shift_name);
    free(rebalance->target_name);
    free(rebalance);
}

static void add_rebalance(struct rebalancer *rebalancer, const struct shift *shift) {
    struct rebalance *rebalance = NEW(struct rebalance);
    *rebalance = (struct rebalance){.shift_name = copy_string(shift->object.key),
                                    .target_name = shift_target_to_string(shift),
                                    .duration = shift->rebalance};
    if (shift->zone)
        rebalance->target.zone = intern_string(shift->zone->name);
    shift_node_names(shift, &rebalance->target.nodes);
    HASH_ADD_STR(rebalancer->rebalances, shift_name, rebalance);
}

/* A pool may have had its share only because another shift still excluded part of the target. */
static void reconsider_even_pools(struct rebalancer *rebalancer) {
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        FOR_EACH_HASHED(entry, rebalance->pools.entries)
            entry->pool.evens_out_by_itself = false;
}

void rebalancer_record_shifts(struct rebalancer *rebalancer) {
    const struct routing_inputs *routing = rebalancer->inputs->routing;
    if (rebalancer->shift_fingerprint != routing->shifts->fingerprint)
        reconsider_even_pools(rebalancer);
    rebalancer->shift_fingerprint = routing->shifts->fingerprint;
    FOR_EACH_OBJECT(shift, shift, routing->cluster, KIND_SHIFT) {
        if (!shifts_find(routing->shifts, shift->object.key))
            continue;
        struct rebalance *previous;
        HASH_FIND_STR(rebalancer->rebalances, shift->object.key, previous);
        if (previous)
            remove_rebalance(rebalancer, previous);
        if (shift->rebalance != NEVER)
            add_rebalance(rebalancer, shift);
    }
}

void rebalancer_record_durations(struct rebalancer *rebalancer) {
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances) {
        const struct shift *shift =
            cluster_find(rebalancer->inputs->routing->cluster, KIND_SHIFT, rebalance->shift_name);
        if (shift && rebalance->phase == REBALANCE_SHIFTED)
            rebalance->duration = shift->rebalance == NEVER ? 0 : shift->rebalance;
    }
}

static void start_if_shift_ended(const struct routing_inputs *routing, struct rebalance *rebalance,
                                 usec now) {
    if (shifts_find(routing->shifts, rebalance->shift_name))
        return;
    const struct shift *shift = cluster_find(routing->cluster, KIND_SHIFT, rebalance->shift_name);
    if (shift && shift->expires > get_wall_time())
        return;
    rebalance->phase = REBALANCE_WAITING;
    rebalance->started_at = rebalance->next_round_at = now;
    if (rebalance->duration)
        event_log_append(LOG_INFO, "shift",
                         "shift %s has ended: rebalancing connections to %s for %s",
                         rebalance->shift_name, rebalance->target_name,
                         duration_to_string(rebalance->duration).text);
}

static bool has_timed_out(const struct rebalance *rebalance, usec now) {
    return rebalance->phase != REBALANCE_SHIFTED &&
           now - rebalance->started_at >= rebalance->duration;
}

void rebalancer_update(struct rebalancer *rebalancer) {
    usec now = get_monotonic_time();
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances) {
        if (rebalance->phase == REBALANCE_SHIFTED)
            start_if_shift_ended(rebalancer->inputs->routing, rebalance, now);
        if (has_timed_out(rebalance, now))
            remove_rebalance(rebalancer, rebalance);
    }
}

bool rebalancer_is_running(const struct rebalancer *rebalancer) {
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        if (rebalance->phase != REBALANCE_SHIFTED)
            return true;
    return false;
}

usec rebalancer_get_scan_time(const struct rebalancer *rebalancer) {
    usec scan_at = NEVER;
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        if (rebalance->phase == REBALANCE_WAITING)
            scan_at = MIN(scan_at, rebalance->next_round_at);
    return scan_at;
}

void rebalancer_begin_scan(struct rebalancer *rebalancer) {
    usec now = get_monotonic_time();
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        if (rebalance->phase == REBALANCE_WAITING && rebalance->next_round_at <= now)
            rebalance->phase = REBALANCE_COUNTING;
}

void rebalancer_add_flow(struct rebalancer *rebalancer, const struct flow *flow) {
    if (!connection_io_supports_resets(rebalancer->io, flow))
        return;
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        if (rebalance->phase == REBALANCE_COUNTING &&
            pool_set_add_flow(&rebalance->pools, rebalancer->inputs, &rebalance->target, flow))
            connection_io_watch(rebalancer->io, flow);
}

void rebalancer_finish_scan(struct rebalancer *rebalancer) {
    usec now = get_monotonic_time();
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances) {
        if (rebalance->phase != REBALANCE_COUNTING)
            continue;
        double progress = (double)(now - rebalance->started_at) / (double)rebalance->duration;
        FOR_EACH_HASHED(entry, rebalance->pools.entries)
            if (!entry->is_new)
                pool_plan_round(&entry->pool, progress);
        rebalance->phase = REBALANCE_RESETTING;
        rebalance->cursor = rebalance->pools.entries;
        timer_start_within(&rebalancer->timer, BATCH_INTERVAL);
    }
}

static void finish_round(struct rebalance *rebalance) {
    usec interval = MAX(rebalance->duration / ROUND_COUNT, MIN_ROUND_INTERVAL);
    pool_set_clear_round(&rebalance->pools);
    rebalance->cursor = nullptr;
    rebalance->phase = REBALANCE_WAITING;
    rebalance->next_round_at = get_monotonic_time() + MIN(interval, MAX_ROUND_INTERVAL);
}

void rebalancer_cancel_rounds(struct rebalancer *rebalancer) {
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        if (rebalance->phase == REBALANCE_COUNTING || rebalance->phase == REBALANCE_RESETTING)
            finish_round(rebalance);
}

static void check_candidate(struct connection_io *io, struct pool *pool,
                            const struct connection_key *key) {
    struct flow flow;
    if (connection_io_read_flow(io, key, &flow) &&
        pool_select_candidate(pool, connection_io_read_activity(io, &flow)))
        connection_io_reset(
            io, &flow,
            (struct reset_order){.scope = RESET_BOTH_ENDS, .cause = RESET_CAUSE_REBALANCE});
}

static void advance_round(struct rebalance *rebalance, struct connection_io *io) {
    int check_count = 0;
    for (int step = 0; rebalance->cursor && step < STEPS_PER_BATCH &&
                       check_count < CONNECTIONS_PER_BATCH && connection_io_can_reset(io);
         step++) {
        const struct connection_key *key = pool_get_next_candidate(&rebalance->cursor->pool);
        if (key) {
            check_count++;
            check_candidate(io, &rebalance->cursor->pool, key);
        } else {
            rebalance->cursor = rebalance->cursor->hh.next;
        }
    }
}

static void run_batch(void *context) {
    struct rebalancer *rebalancer = context;
    usec now = get_monotonic_time();
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances) {
        if (rebalance->phase != REBALANCE_RESETTING)
            continue;
        if (rebalance->cursor && !has_timed_out(rebalance, now))
            advance_round(rebalance, rebalancer->io);
        else
            finish_round(rebalance);
        usec interval =
            connection_io_can_reset(rebalancer->io) ? BATCH_INTERVAL : RESET_BACKLOG_DELAY;
        timer_start_at(&rebalancer->timer, now + interval);
        return;
    }
    callback_run(rebalancer->round_finished);
}

void rebalancer_open(struct rebalancer *rebalancer, const struct flow_inputs *inputs,
                     struct connection_io *io, struct callback round_finished) {
    *rebalancer = (struct rebalancer){.inputs = inputs, .io = io, .round_finished = round_finished};
    timer_open(&rebalancer->timer, run_batch, rebalancer);
}

void rebalancer_close(struct rebalancer *rebalancer) {
    FOR_EACH_HASHED(rebalance, rebalancer->rebalances)
        remove_rebalance(rebalancer, rebalance);
    timer_close(&rebalancer->timer);
}
