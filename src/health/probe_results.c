#include "health/probe_results.h"

#include "health/guards.h"
#include "health/loss_test.h"

/* A longer streak of lost probes is an outage, however few probes it has. */
constexpr usec MAX_LOSS_DURATION = 2500 * MILLISECOND;

void probe_results_send(struct detector *detector, struct peer *peer, enum probe_kind kind) {
    if (detector->probe_tokens < 1)
        return;
    detector->probe_tokens--;
    peer->last_probe_time = detector->now;
    peer->probe_requests.count = 0;
    int handle = detector->hooks.send(detector->hooks.context, peer);
    if (handle < 0)
        return;
    detector->probes_sent++;
    /* Otherwise every probe of a distant peer would time out and start a loss test. */
    usec timeout = detector->settings.timeout;
    if (peer->round_trip_time > timeout)
        timeout = peer->round_trip_time;
    PUSH(detector->probes, (struct probe){.peer = peer,
                                          .handle = handle,
                                          .send_time = detector->now,
                                          .timeout = timeout,
                                          .kind = kind,
                                          .state = PROBE_PENDING});
}

static void close_probe(const struct detector *detector, const struct probe *probe) {
    if (probe->state != PROBE_ANSWERED)
        detector->hooks.close(detector->hooks.context, probe->handle);
}

static void add_loss_samples(struct peer *peer, enum probe_kind kind, unsigned lost,
                             unsigned total) {
    if (kind == PROBE_TARGETED || peer->state == PEER_UNMONITORED)
        return;
    loss_counter_add(&peer->zone->short_term_loss, lost, total);
    if (kind == PROBE_BACKGROUND) {
        loss_counter_add(&peer->loss, lost, total);
        loss_counter_add(&peer->zone->loss, lost, total);
    }
}

static void end_loss_streak(struct peer *peer, usec send_time) {
    const struct failure_streak *streak = &peer->lost_probes;
    bool is_long = streak->count > 0 && send_time - streak->first_time > MAX_LOSS_DURATION;
    if (is_long || streak->count > LOSS_STREAK_LIMIT) {
        peer->outage_end_time = send_time;
    } else {
        unsigned background_count = peer->pending_background_losses;
        unsigned control_count = peer->pending_control_losses;
        add_loss_samples(peer, PROBE_BACKGROUND, background_count, background_count);
        add_loss_samples(peer, PROBE_CONTROL, control_count, control_count);
    }
    peer->pending_background_losses = 0;
    peer->pending_control_losses = 0;
    peer->lost_probes.count = 0;
}

static void update_round_trip_time(struct peer *peer, usec sample) {
    usec bounded_sample = sample < MAX_PROBE_RTT ? sample : MAX_PROBE_RTT;
    usec average = (peer->round_trip_time + bounded_sample) / 2;
    peer->round_trip_time = bounded_sample > average ? bounded_sample : average;
}

static void record_response(struct detector *detector, const struct probe *probe) {
    struct peer_zone *zone = probe->peer->zone;
    if (zone->last_response_time != detector->now) {
        zone->responders.count = 0;
        zone->control_responders.count = 0;
    }
    zone->last_response_time = detector->now;
    if (probe->kind == PROBE_CONTROL)
        PUSH(zone->control_responders, probe->peer);
    else
        PUSH(zone->responders, probe->peer);
    if (zone != &detector->references)
        detector->last_response_time = detector->now;
}

static void record_answer(struct detector *detector, const struct probe *probe) {
    struct peer *peer = probe->peer;
    end_loss_streak(peer, probe->send_time);
    if (peer->state == PEER_UNMONITORED)
        peer->state = PEER_REACHABLE;
    add_loss_samples(peer, probe->kind, 0, 1);
    peer->consecutive_answered_probes++;
    update_round_trip_time(peer, detector->now - probe->send_time);
    peer_record_answer(peer, probe->send_time);
    if (probe->send_time > peer->last_probe_answer_time)
        peer->last_probe_answer_time = probe->send_time;
    record_response(detector, probe);
}

static void record_timeout(const struct detector *detector, const struct probe *probe) {
    struct peer *peer = probe->peer;
    if (probe->send_time <= peer->last_answer_time)
        return;
    failure_streak_add(&peer->timeouts, probe->send_time);
    bool had_connectivity = guards_get_connectivity_time(detector) > probe->send_time;
    if (had_connectivity && probe->kind == PROBE_BACKGROUND &&
        probe->send_time > peer->zone->last_answer_time)
        peer->zone->background_timeout_count++;
    if (peer->state == PEER_UNMONITORED || peer->zone == &detector->references)
        return;
    /* No controls accompany the first probe, nor those after a PEER_REACHABLE peer's test. */
    bool is_first = probe->send_time == peer->timeouts.first_time;
    bool is_test_over = peer->state == PEER_REACHABLE && peer->loss_test.confirm_time;
    if (had_connectivity || is_first)
        loss_test_record_timeout(detector, peer, probe->send_time);
    else if (!is_test_over)
        loss_test_restart(peer);
}

static void record_loss(struct detector *detector, const struct probe *probe) {
    struct peer *peer = probe->peer;
    detector->probes_lost++;
    if (peer->last_probe_answer_time >= probe->send_time) {
        /* Another probe was answered, so this is packet loss, unless an outage ended meanwhile. */
        if (probe->send_time >= peer->outage_end_time)
            add_loss_samples(peer, probe->kind, 1, 1);
        return;
    }
    if (probe->kind == PROBE_BACKGROUND)
        peer->pending_background_losses++;
    else if (probe->kind == PROBE_CONTROL)
        peer->pending_control_losses++;
    failure_streak_add(&peer->lost_probes, probe->send_time);
    peer->consecutive_answered_probes = 0;
    struct loss_test *test = &peer->loss_test;
    if (test->timeouts.count > 0 && probe->send_time >= test->timeouts.first_time)
        test->lost_count++;
}

/* Whether an answer to `probe` must be to a retransmitted SYN, since a later probe overtook it. */
static bool is_retransmitted(const struct detector *detector, const struct probe *probe) {
    return probe->peer->last_probe_answer_time >= probe->send_time &&
           detector->now - probe->send_time >= MAX_PROBE_RTT &&
           probe->peer->round_trip_time < MAX_PROBE_RTT;
}

/* Returns whether `probe` is finished. */
static bool poll_probe(struct detector *detector, struct probe *probe) {
    if (probe->state == PROBE_ANSWERED ||
        !detector->hooks.is_answered(detector->hooks.context, probe->handle))
        return false;
    if (is_retransmitted(detector, probe)) {
        /* The probe counts as lost, but the peer is alive. */
        loss_test_restart(probe->peer);
        return false;
    }
    close_probe(detector, probe);
    record_answer(detector, probe);
    if (probe->kind != PROBE_CONTROL || probe->state != PROBE_PENDING)
        return true;
    probe->state = PROBE_ANSWERED;
    return false;
}

static void collect_answers(struct detector *detector) {
    size_t kept_count = 0;
    FOR_EACH(probe, detector->probes)
        if (!poll_probe(detector, probe))
            detector->probes.items[kept_count++] = *probe;
    detector->probes.count = kept_count;
}

static bool has_reached_timeout(const struct detector *detector, const struct probe *probe) {
    /* Rounds the deadline to the nearest tick. */
    return probe->state != PROBE_TIMED_OUT &&
           detector->now - probe->send_time + DETECTOR_TICK / 2 >= probe->timeout;
}

static void count_control(struct control_counts *counts, const struct probe *probe) {
    if (probe->state == PROBE_ANSWERED)
        counts->answered++;
    else
        counts->lost++;
}

static void record_control(struct detector *detector, const struct probe *probe) {
    struct peer_zone *zone = probe->peer->zone;
    count_control(&zone->controls, probe);
    loss_counter_add(&detector->recent_control_loss, probe->state == PROBE_ANSWERED ? 0 : 1, 1);
    if (zone != &detector->references)
        count_control(&detector->controls, probe);
}

static void expire_probes(struct detector *detector) {
    size_t kept_count = 0;
    FOR_EACH(probe, detector->probes) {
        if (has_reached_timeout(detector, probe)) {
            if (probe->kind == PROBE_CONTROL)
                record_control(detector, probe);
            if (probe->state == PROBE_ANSWERED)
                continue;
            probe->state = PROBE_TIMED_OUT;
            record_timeout(detector, probe);
        }
        if (probe->state == PROBE_TIMED_OUT && detector->now - probe->send_time >= MAX_PROBE_RTT) {
            close_probe(detector, probe);
            record_loss(detector, probe);
        } else {
            detector->probes.items[kept_count++] = *probe;
        }
    }
    detector->probes.count = kept_count;
}

void probe_results_collect(struct detector *detector) {
    /* Answers go first, because a timeout counts only if some other probe was answered. */
    collect_answers(detector);
    expire_probes(detector);
}

void probe_results_cancel(struct detector *detector, const struct peer *peer) {
    size_t kept_count = 0;
    FOR_EACH(probe, detector->probes) {
        if (!peer || probe->peer == peer)
            close_probe(detector, probe);
        else
            detector->probes.items[kept_count++] = *probe;
    }
    detector->probes.count = kept_count;
}
