#include "health/ejector.h"

#include "base/intern.h"

#include <sys/param.h>

/* Latency up to 0.95 s is no failure. The sampler reports such an answer at its first tick after
 * 1.35 s, which may precede the ejector's by some milliseconds. */
constexpr usec ANSWER_TIMEOUT = 1380 * MILLISECOND;
/* Bounds the rate of commits for an endpoint that answers some connects and refuses others. */
constexpr usec COOLDOWN = SECOND;
/* Ticks evaluate a streak for this long after its latest failure, which bounds the idle cost. */
constexpr usec EVALUATION_PERIOD = 3 * SECOND;
/* Of a failure, and of the half-open state of an endpoint that gets no connects. */
constexpr usec RETENTION_PERIOD = 10 * MINUTE;

static struct tracked_backend *find_backend(const struct ejector *ejector,
                                            const struct frontend *backend) {
    struct tracked_backend *tracked;
    HASH_FIND(hh, ejector->backends, backend, sizeof(*backend), tracked);
    return tracked;
}

static struct tracked_endpoint *find_endpoint(const struct ejector *ejector,
                                              const struct port_identity *port,
                                              const struct frontend *backend) {
    const struct tracked_backend *tracked = find_backend(ejector, backend);
    struct tracked_endpoint *endpoint = nullptr;
    uint64_t port_hash = port_identity_hash(port);
    if (tracked)
        LL_SEARCH_SCALAR(tracked->endpoints, endpoint, port->hash, port_hash);
    return endpoint;
}

const struct tracked_endpoint *ejector_find_endpoint(const struct ejector *ejector,
                                                     const struct port_identity *port,
                                                     const struct frontend *backend) {
    return find_endpoint(ejector, port, backend);
}

static struct tracked_port *find_or_add_port(struct ejector *ejector,
                                             const struct port_identity *identity) {
    uint64_t hash = port_identity_hash(identity);
    struct tracked_port *port;
    HASH_FIND(hh, ejector->ports, &hash, sizeof(hash), port);
    if (port)
        return port;
    port = NEW(struct tracked_port);
    port->hash = hash;
    port->identity = (struct port_identity){.service_key = intern_string(identity->service_key),
                                            .name = intern_string(identity->name),
                                            .family = identity->family};
    HASH_ADD(hh, ejector->ports, hash, sizeof(hash), port);
    return port;
}

static struct tracked_endpoint *add_endpoint(struct ejector *ejector,
                                             const struct endpoint_connect *connect, usec now) {
    struct tracked_backend *tracked = find_backend(ejector, &connect->backend);
    if (!tracked) {
        tracked = NEW(struct tracked_backend);
        tracked->backend = connect->backend;
        HASH_ADD(hh, ejector->backends, backend, sizeof(tracked->backend), tracked);
    }
    struct tracked_endpoint *endpoint = NEW(struct tracked_endpoint);
    *endpoint = (struct tracked_endpoint){.port = find_or_add_port(ejector, &connect->port),
                                          .backend = connect->backend,
                                          .state = EJECTION_SUSPECT,
                                          .state_time = now};
    LL_PREPEND(tracked->endpoints, endpoint);
    endpoint->port->endpoint_count++;
    ejector->endpoint_count++;
    return endpoint;
}

static void remove_endpoint(struct ejector *ejector, struct tracked_endpoint *endpoint) {
    struct tracked_backend *tracked = find_backend(ejector, &endpoint->backend);
    struct tracked_port *port = endpoint->port;
    assert(tracked);
    LL_DELETE(tracked->endpoints, endpoint);
    free(endpoint);
    ejector->endpoint_count--;
    if (!tracked->endpoints) {
        UNHASH(ejector->backends, tracked);
        free(tracked);
    }
    port->endpoint_count--;
    if (!port->endpoint_count) {
        UNHASH(ejector->ports, port);
        intern_release(port->identity.service_key);
        intern_release(port->identity.name);
        free(port);
    }
}

static void change_state(struct ejector *ejector, struct tracked_endpoint *endpoint,
                         enum ejection_event_kind kind, const char *evidence, usec now) {
    static const enum ejection_state next_states[EJECTION_EVENT_KIND_COUNT] = {
        [EJECTION_EVENT_EJECTED] = EJECTION_EJECTED,
        [EJECTION_EVENT_HALF_OPEN] = EJECTION_HALF_OPEN,
        [EJECTION_EVENT_RECOVERED] = EJECTION_SUSPECT,
        [EJECTION_EVENT_CANCELLED] = EJECTION_SUSPECT};
    struct ejection_event event = {.kind = kind,
                                   .endpoint = endpoint,
                                   .previous_state = endpoint->state,
                                   .evidence = evidence};
    assert(next_states[kind] != endpoint->state);
    if (endpoint->state == EJECTION_EJECTED)
        endpoint->port->ejected_count--;
    endpoint->state = next_states[kind];
    if (endpoint->state == EJECTION_EJECTED)
        endpoint->port->ejected_count++;
    endpoint->state_time = now;
    endpoint->streak.count = 0;
    ejector->event_counts[kind]++;
    ejector->hooks.handle_event(ejector->hooks.context, &event);
}

/* A third of them, one of two, and never the only one. */
static uint32_t get_ejection_limit(uint32_t ready_count) {
    return ready_count == 2 ? 1 : ready_count / 3;
}

/* The answers until the previous tick have been reported, even if the process was paused since. */
static bool has_timed_out(const struct ejector *ejector, const struct streak_summary *summary) {
    return summary->unanswered_count &&
           ejector->previous_tick_time - summary->first_unanswered_time >= ANSWER_TIMEOUT;
}

static void set_even_routing_end(struct ejector *ejector, struct tracked_endpoint *endpoint,
                                 usec time) {
    bool has_changed = (endpoint->even_routing_end != 0) != (time != 0);
    endpoint->even_routing_end = time;
    if (has_changed)
        ejector->hooks.update_routing(ejector->hooks.context, endpoint);
}

static void evaluate_streak(struct ejector *ejector, struct tracked_endpoint *endpoint,
                            const struct endpoint_view *view, usec now) {
    bool is_half_open = endpoint->state == EJECTION_HALF_OPEN;
    unsigned threshold = is_half_open ? 1 : EJECTION_THRESHOLD;
    if (view->condition == ENDPOINT_NODE_FAILING)
        connect_streak_remove_unanswered(&endpoint->streak);
    if (endpoint->streak.count < threshold)
        return;
    const struct failed_connect *latest = &endpoint->streak.failures[endpoint->streak.count - 1];
    if (now - latest->start_time > EVALUATION_PERIOD)
        return;
    if (endpoint->streak.count >= EJECTION_THRESHOLD &&
        (view->is_zone_aware || endpoint->even_routing_end))
        set_even_routing_end(ejector, endpoint, now + EVEN_ROUTING_PERIOD);
    if (now < endpoint->cooldown_end ||
        endpoint->port->ejected_count >= get_ejection_limit(view->ready_count))
        return;
    struct streak_summary summary = ejection_evidence_summarize(
        &ejector->evidence, endpoint->port->hash, &endpoint->backend, view, &endpoint->streak);
    unsigned failure_count = summary.refused_count;
    if (has_timed_out(ejector, &summary))
        failure_count += summary.unanswered_count;
    if (failure_count < threshold ||
        (!is_half_open && summary.sibling_answer == SIBLING_ANSWER_NONE))
        return;
    endpoint->cause = summary;
    endpoint->period =
        is_half_open ? MIN(2 * endpoint->period, MAX_EJECTION_PERIOD) : BASE_EJECTION_PERIOD;
    AUTO_FREE char *evidence = streak_summary_to_string(&summary);
    change_state(ejector, endpoint, EJECTION_EVENT_EJECTED, evidence, now);
}

static void record_answer(struct ejector *ejector, struct tracked_endpoint *endpoint,
                          const struct endpoint_connect *connect, usec now) {
    connect_streak_remove_until(&endpoint->streak, connect->start_time);
    if (endpoint->state == EJECTION_SUSPECT || connect->start_time < endpoint->cause.start_time)
        return;
    if (endpoint->state == EJECTION_EJECTED)
        endpoint->cooldown_end = now + COOLDOWN;
    AUTO_FREE char *evidence =
        format_string("it answered the client %s", address_to_string(&connect->client).text);
    change_state(ejector, endpoint, EJECTION_EVENT_RECOVERED, evidence, now);
}

static bool is_ejectable(const struct endpoint_view *view) {
    return view->condition == ENDPOINT_EJECTABLE || view->condition == ENDPOINT_NODE_FAILING;
}

static void record_failure(struct ejector *ejector, const struct endpoint_connect *connect,
                           usec now) {
    struct tracked_endpoint *endpoint = find_endpoint(ejector, &connect->port, &connect->backend);
    if (!endpoint && ejector->endpoint_count == MAX_TRACKED_ENDPOINTS)
        return;
    if (endpoint && endpoint->state == EJECTION_EJECTED)
        return;
    struct failed_connect failure = {.client = connect->client,
                                     .start_time = connect->start_time,
                                     .flow_id = connect->flow_id,
                                     .outcome = connect->outcome};
    struct endpoint_view view;
    ejector->hooks.get_view(ejector->hooks.context, &connect->port, &connect->backend, &view);
    if (!is_ejectable(&view) || !get_ejection_limit(view.ready_count))
        return;
    /* A zone-aware client may have tried only failing endpoints. The summary compares it again. */
    bool is_evidence = view.is_zone_aware
                           ? ejection_evidence_may_be_endpoint_failure(&ejector->evidence,
                                                                       &connect->backend, &failure)
                           : ejection_evidence_is_endpoint_failure(
                                 &ejector->evidence, &connect->backend, &view, &failure);
    if (!is_evidence)
        return;
    if (!endpoint)
        endpoint = add_endpoint(ejector, connect, now);
    connect_streak_add(&endpoint->streak, &failure);
    if (connect->outcome == CONNECT_REFUSED)
        evaluate_streak(ejector, endpoint, &view, now);
}

void ejector_record_connect(struct ejector *ejector, const struct endpoint_connect *connect,
                            usec now) {
    bool is_answered = connect->outcome == CONNECT_ANSWERED;
    if (!is_answered && !connect->port.service_key)
        return;
    ejection_evidence_record(&ejector->evidence, connect);
    if (!is_answered) {
        record_failure(ejector, connect, now);
        return;
    }
    const struct tracked_backend *tracked = find_backend(ejector, &connect->backend);
    struct tracked_endpoint *endpoint;
    if (tracked)
        LL_FOREACH(tracked->endpoints, endpoint)
            record_answer(ejector, endpoint, connect, now);
}

static void cancel_tracking(struct ejector *ejector, struct tracked_endpoint *endpoint,
                            const char *reason, usec now) {
    if (endpoint->state != EJECTION_SUSPECT)
        change_state(ejector, endpoint, EJECTION_EVENT_CANCELLED, reason, now);
    remove_endpoint(ejector, endpoint);
}

static void update_endpoint(struct ejector *ejector, struct tracked_endpoint *endpoint, usec now) {
    static const char *const reasons[] = {[ENDPOINT_NODE_UNREACHABLE] = nullptr,
                                          [ENDPOINT_NOT_READY] = "it is not a ready endpoint now",
                                          [ENDPOINT_EXEMPT] = "its Service is annotated"};
    struct endpoint_view view;
    ejector->hooks.get_view(ejector->hooks.context, &endpoint->port->identity, &endpoint->backend,
                            &view);
    connect_streak_remove_until(&endpoint->streak, now - RETENTION_PERIOD);
    usec elapsed = now - endpoint->state_time;
    if (!is_ejectable(&view) || now >= endpoint->even_routing_end)
        set_even_routing_end(ejector, endpoint, 0);
    if (!is_ejectable(&view)) {
        cancel_tracking(ejector, endpoint, reasons[view.condition], now);
    } else if (endpoint->state == EJECTION_EJECTED) {
        if (endpoint->port->ejected_count > get_ejection_limit(view.ready_count))
            change_state(ejector, endpoint, EJECTION_EVENT_HALF_OPEN,
                         "its port has too few ready endpoints", now);
        else if (elapsed >= endpoint->period)
            change_state(ejector, endpoint, EJECTION_EVENT_HALF_OPEN, "its period has ended", now);
    } else if (endpoint->streak.count) {
        evaluate_streak(ejector, endpoint, &view, now);
    } else if (endpoint->state == EJECTION_HALF_OPEN) {
        if (elapsed >= RETENTION_PERIOD && !endpoint->even_routing_end)
            cancel_tracking(ejector, endpoint, "it has had no failure since its period ended", now);
    } else if (now >= endpoint->cooldown_end && !endpoint->even_routing_end) {
        remove_endpoint(ejector, endpoint);
    }
}

void ejector_run_tick(struct ejector *ejector, usec now) {
    ejector->previous_tick_time = ejector->last_tick_time;
    ejector->last_tick_time = now;
    struct tracked_endpoint *endpoint, *next;
    FOR_EACH_HASHED(tracked, ejector->backends)
        LL_FOREACH_SAFE(tracked->endpoints, endpoint, next)
            update_endpoint(ejector, endpoint, now);
}

void ejector_release(struct ejector *ejector) {
    while (ejector->backends)
        remove_endpoint(ejector, ejector->backends->endpoints);
    ejection_evidence_release(&ejector->evidence);
}
