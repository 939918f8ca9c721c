#include "simulation.h"

constexpr usec SCAN_PERIOD = SECOND;
constexpr usec INSPECTION_DURATION = 500 * MILLISECOND;
/* That two polls find unacknowledged data on the working connections to one host. */
constexpr double BUSY_PROBABILITY = 0.05;
constexpr usec MAX_TICK_DELAY = 2 * MILLISECOND;

/* The ages at which a connect is checked. The next tick may be up to DETECTOR_TICK later. */
static const usec connect_check_ages[] = {250 * MILLISECOND, 750 * MILLISECOND, 1350 * MILLISECOND};

static bool is_excluded(const struct simulation *simulation, const struct host *host) {
    return host->peer->state == PEER_UNREACHABLE ||
           host->peer->zone == simulation->detector.shifted_zone;
}

/* Starts the connects of the time until the next tick. */
static void start_connects(struct simulation *simulation) {
    if (simulation->connect_targets.count == 0)
        return;
    unsigned count = (unsigned)(simulation->connect_rate * usec_to_seconds(DETECTOR_TICK) +
                                random_between(0, 1));
    for (unsigned i = 0; i < count; i++) {
        struct host *host =
            simulation->connect_targets.items[random_under(simulation->connect_targets.count)];
        if (!host->has_endpoints || is_excluded(simulation, host))
            continue;
        usec start_time = simulation->now + random_under(DETECTOR_TICK);
        usec answer_time =
            host->drops_connects ? NEVER : simulation_send_syn(simulation, host, start_time);
        if (answer_time == NEVER && !host->first_failed_connect_time)
            host->first_failed_connect_time = start_time;
        PUSH(simulation->connects, (struct pending_connect){.host = host,
                                                            .start_time = start_time,
                                                            .answer_time = answer_time});
    }
}

/* Returns whether `connect` needs another check. */
static bool check_connect(struct simulation *simulation, struct pending_connect *connect) {
    if (simulation->now - connect->start_time < connect_check_ages[connect->check_count])
        return true;
    struct peer *peer = connect->host->peer;
    if (connect->answer_time <= simulation->now) {
        detector_record_answer(&simulation->detector, peer, connect->start_time);
        return false;
    }
    if (connect->check_count == 0)
        detector_record_evidence(&simulation->detector, peer, EVIDENCE_UNANSWERED_CONNECT,
                                 connect->start_time);
    connect->check_count++;
    return connect->check_count < COUNT_OF(connect_check_ages);
}

static void check_connects(struct simulation *simulation) {
    size_t kept_count = 0;
    FOR_EACH(connect, simulation->connects)
        if (check_connect(simulation, connect))
            simulation->connects.items[kept_count++] = *connect;
    simulation->connects.count = kept_count;
}

static void scan_hosts(struct simulation *simulation) {
    struct detector *detector = &simulation->detector;
    FOR_EACH_HOST(host, simulation) {
        host->peer->has_endpoints = host->has_endpoints;
        host->peer->is_in_use = host->pool != POOL_NONE;
        if (host->is_route_missing)
            detector_record_evidence(detector, host->peer, EVIDENCE_MISSING_ROUTE, simulation->now);
        if (detector->are_connections_polled && host->pool == POOL_SENDING &&
            (host->is_down || random_chance(BUSY_PROBABILITY)))
            detector_request_probe(detector, host->peer);
    }
}

/* It is pessimistic: the connections get one round trip, and so does one endpoint probe. */
static void inspect_host(struct simulation *simulation, struct host *host) {
    struct detector *detector = &simulation->detector;
    usec start_time = simulation->inspection_start_time;
    bool is_sending = host->pool == POOL_SENDING;
    bool is_prompt = host->latency < INSPECTION_DURATION - DETECTOR_TICK;
    bool has_packets =
        is_sending && is_prompt && simulation_try_round_trip(simulation, host, start_time);
    bool has_endpoint_answer = host->has_endpoints && !host->drops_connects && is_prompt &&
                               simulation_try_round_trip(simulation, host, start_time);
    if (has_packets || has_endpoint_answer)
        detector_record_answer(detector, host->peer, start_time);
    else if (is_sending)
        detector_record_evidence(detector, host->peer, EVIDENCE_UNACKNOWLEDGED_DATA, start_time);
    detector_record_inspection(
        detector, host->peer,
        (struct inspection_result){
            .start_time = start_time,
            .has_connections = host->pool != POOL_NONE,
            .has_unanswered_endpoint_probe = host->has_endpoints && !has_endpoint_answer,
        });
    host->is_inspected = false;
    host->inspection_count++;
    if (detector_should_move_connects(detector, host->peer)) {
        host->move_time = simulation->now;
        simulation->move_count++;
    }
}

static void finish_inspection(struct simulation *simulation) {
    FOR_EACH_HOST(host, simulation)
        if (host->is_inspected)
            inspect_host(simulation, host);
    simulation->inspection_start_time = 0;
    simulation->inspection_count++;
}

static void start_inspection(struct simulation *simulation) {
    FOR_EACH_HOST(host, simulation) {
        if (detector_needs_inspection(&simulation->detector, host->peer)) {
            host->is_inspected = true;
            /* The monitor reads the clock after the tick. */
            simulation->inspection_start_time = simulation->now + 1;
        }
    }
}

static void run_tick(struct simulation *simulation) {
    struct detector *detector = &simulation->detector;
    check_connects(simulation);
    if (simulation->now >= simulation->next_scan_time) {
        simulation->next_scan_time = simulation->now + SCAN_PERIOD - DETECTOR_TICK / 2;
        scan_hosts(simulation);
    }
    if (simulation->inspection_start_time &&
        simulation->now + 1 - simulation->inspection_start_time >= INSPECTION_DURATION)
        finish_inspection(simulation);

    uint64_t previous_count = detector->probes_sent;
    usec elapsed = detector->now ? simulation->now - detector->now : DETECTOR_TICK;
    detector_run_tick(detector, simulation->now);
    double sent_count = (double)(detector->probes_sent - previous_count);
    expect_that(sent_count <= PROBE_BUDGET * usec_to_seconds(elapsed) + 1,
                "%.0f probes in one tick exceed PROBE_BUDGET", sent_count);
    /* As many handles exist as were ever open at once. */
    expect_that(simulation->answer_times.count <= PROBE_BUDGET * 5 / 4, "%u probes are in flight",
                simulation->answer_times.count);

    if (!simulation->inspection_start_time)
        start_inspection(simulation);
    start_connects(simulation);
}

void simulation_run(struct simulation *simulation, usec duration) {
    for (usec end_time = simulation->now + duration; simulation->now < end_time;) {
        simulation->now += DETECTOR_TICK + random_under(MAX_TICK_DELAY);
        run_tick(simulation);
    }
}

void simulation_start(struct simulation *simulation, unsigned reference_count) {
    FOR_EACH_HOST(host, simulation) {
        simulation_register_host(simulation, host);
        if (host->gets_connects)
            PUSH(simulation->connect_targets, host);
    }
    /* The second reference never answers. */
    for (unsigned i = 0; i < reference_count; i++)
        PUSH(simulation->references, (struct host){.drops_probes = i == 1});
    FOR_EACH(reference, simulation->references)
        reference->peer = detector_add_reference(&simulation->detector, reference);
    simulation_run(simulation,
                   (usec)(random_between(2, 4) * SECOND) + simulation->hosts.count * SECOND / 300);
}
