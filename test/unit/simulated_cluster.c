#include "simulation.h"

constexpr usec BASE_LATENCY = 2 * MILLISECOND;
constexpr usec SYN_RETRANSMISSION_DELAY = SECOND;

static const char *const zone_names[MAX_ZONE_COUNT] = {"a", "b", "c", "d", "e"};

double random_between(double minimum, double maximum) {
    constexpr unsigned resolution = 1U << 30;
    return minimum + (maximum - minimum) * random_under(resolution) / resolution;
}

bool random_chance(double probability) {
    return probability > 0 && random_between(0, 1) < probability;
}

static double get_link_loss_ratio(const struct link_fault *fault, usec time) {
    if (time < fault->start_time || time >= fault->end_time)
        return 0;
    if (fault->clear_duration == 0)
        return fault->ratio;
    usec phase = (time - fault->start_time) % (fault->lossy_duration + fault->clear_duration);
    return phase < fault->lossy_duration ? fault->ratio : 0;
}

bool simulation_try_round_trip(const struct simulation *simulation, const struct host *host,
                               usec time) {
    return !host->is_down && !random_chance(host->loss_ratio) &&
           !random_chance(get_link_loss_ratio(&simulation->link_fault, time));
}

usec simulation_send_syn(const struct simulation *simulation, const struct host *host, usec time) {
    if (simulation_try_round_trip(simulation, host, time))
        return time + BASE_LATENCY + host->latency;
    if (simulation_try_round_trip(simulation, host, time + SYN_RETRANSMISSION_DELAY))
        return time + SYN_RETRANSMISSION_DELAY + BASE_LATENCY + host->latency;
    return NEVER;
}

static bool take_answer_token(struct host *host, usec now) {
    constexpr usec burst_duration = 6 * SECOND;
    if (now - host->rate_limit_time > burst_duration)
        host->rate_limit_time = now - burst_duration;
    if (now - host->rate_limit_time < SECOND)
        return false;
    host->rate_limit_time += SECOND;
    return true;
}

static int send_probe(void *context, struct peer *peer) {
    struct simulation *simulation = context;
    struct host *host = peer->owner;
    bool is_dropped = host->drops_probes;
    if (host->limits_probe_answers)
        is_dropped = !take_answer_token(host, simulation->now);
    if (simulation->free_handles.count == 0) {
        PUSH(simulation->free_handles, (int)simulation->answer_times.count);
        PUSH(simulation->answer_times, 0);
    }
    simulation->free_handles.count--;
    int handle = simulation->free_handles.items[simulation->free_handles.count];
    simulation->answer_times.items[handle] =
        is_dropped ? NEVER : simulation_send_syn(simulation, host, simulation->now);
    return handle;
}

static bool is_probe_answered(void *context, int handle) {
    const struct simulation *simulation = context;
    assert(simulation->answer_times.items[handle] != 0);
    return simulation->answer_times.items[handle] <= simulation->now;
}

static void close_probe(void *context, int handle) {
    struct simulation *simulation = context;
    assert(simulation->answer_times.items[handle] != 0);
    simulation->answer_times.items[handle] = 0;
    PUSH(simulation->free_handles, handle);
}

static void on_peer_changed(void *context, struct peer *peer, const char *evidence) {
    struct simulation *simulation = context;
    struct host *host = peer->owner;
    if (peer->state != PEER_UNREACHABLE) {
        host->restore_time = simulation->now;
        return;
    }
    host->mark_time = simulation->now;
    simulation->mark_count++;
    replace_string(&simulation->last_evidence, copy_string(evidence));
    expect_that(host->is_down, "a live node was marked: %s", evidence);
}

static void on_reset_due(void *context, struct peer *peer, const char *evidence) {
    struct simulation *simulation = context;
    struct host *host = peer->owner;
    host->reset_time = simulation->now;
    simulation->reset_count++;
    expect_that(host->is_down, "a live node was reset: %s", evidence);
}

static void on_suppression_changed(void *context, const char *evidence) {
    struct simulation *simulation = context;
    simulation->suppression_change_count++;
    expect_that(strpbrk(evidence, "0123456789"), "the evidence has no number: %s", evidence);
}

static void on_zone_changed(void *context, const struct peer_zone *zone, const char *evidence) {
    struct simulation *simulation = context;
    if (simulation->detector.shifted_zone) {
        simulation->shift_start_time = simulation->now;
        simulation->shift_count++;
        simulation->marks_before_shift = simulation->mark_count;
    } else {
        simulation->shift_end_time = simulation->now;
    }
}

struct simulation *simulation_new(unsigned host_count, unsigned zone_count) {
    assert(zone_count > 0 && zone_count <= MAX_ZONE_COUNT);
    struct simulation *simulation = NEW(struct simulation);
    simulation->now = HOUR;
    simulation->zone_count = zone_count;
    simulation->detector = (struct detector){
        .settings = {.period = SECOND,
                     .timeout = 300 * MILLISECOND,
                     .failure_threshold = 3,
                     .success_threshold = 3,
                     .hold_down = 10 * SECOND,
                     .reset_delay = 5 * SECOND},
        .hooks = {.send = send_probe,
                  .is_answered = is_probe_answered,
                  .close = close_probe,
                  .peer_changed = on_peer_changed,
                  .reset_due = on_reset_due,
                  .suppression_changed = on_suppression_changed,
                  .zone_changed = on_zone_changed,
                  .context = simulation},
        .random_state = {[2] = (unsigned short)random_under(1 << 16)},
    };
    simulation->detector.are_connections_polled = random_chance(0.7);
    detector_set_own_zone(&simulation->detector, zone_names[0]);
    for (unsigned i = 0; i < host_count; i++)
        PUSH(simulation->hosts, (struct host){.zone = i % zone_count, .has_endpoints = true});
    return simulation;
}

void simulation_register_host(struct simulation *simulation, struct host *host) {
    if (host->peer)
        detector_remove_peer(&simulation->detector, host->peer);
    host->peer = detector_add_peer(&simulation->detector, zone_names[host->zone], host);
    host->peer->has_endpoints = host->has_endpoints;
    host->peer->is_in_use = host->pool != POOL_NONE;
    host->is_inspected = false;
}

void simulation_free(struct simulation **pointer) {
    struct simulation *simulation = *pointer;
    detector_release(&simulation->detector);
    expect_that(simulation->free_handles.count == simulation->answer_times.count,
                "only %u of %u probe handles were closed", simulation->free_handles.count,
                simulation->answer_times.count);
    RELEASE(simulation->hosts);
    RELEASE(simulation->references);
    RELEASE(simulation->answer_times);
    RELEASE(simulation->free_handles);
    RELEASE(simulation->connect_targets);
    RELEASE(simulation->connects);
    free(simulation->last_evidence);
    free(simulation);
}
