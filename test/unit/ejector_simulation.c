#include "ejector_simulation.h"

#include "support.h"

#include <sys/param.h>

static const usec query_delays[] = {250 * MILLISECOND, 750 * MILLISECOND, 1350 * MILLISECOND};

static struct address make_address(uint8_t network, unsigned index) {
    return address_from_wire(IPV4, (uint8_t[]){10, network, (uint8_t)(index >> 8), (uint8_t)index});
}

static struct frontend make_backend(unsigned index) {
    return (struct frontend){
        .address = make_address(1, index), .port = 80, .protocol = IPPROTO_TCP};
}

static struct simulated_endpoint *get_endpoint(struct simulation *simulation,
                                               const struct frontend *backend) {
    return &simulation->endpoints[backend->address.bytes[15]];
}

static unsigned count_ready(const struct simulation *simulation) {
    unsigned count = 0;
    FOR_EACH_IN(endpoint, &simulation->endpoints[0], simulation->endpoint_count)
        if (endpoint->condition != ENDPOINT_NOT_READY)
            count++;
    return count;
}

unsigned simulation_count_ejected(const struct simulation *simulation) {
    unsigned count = 0;
    FOR_EACH_IN(endpoint, &simulation->endpoints[0], simulation->endpoint_count)
        if (endpoint->is_ejected)
            count++;
    return count;
}

static void get_view(void *context, const struct port_identity *port,
                     const struct frontend *backend, struct endpoint_view *view) {
    struct simulation *simulation = context;
    const struct simulated_endpoint *subject = get_endpoint(simulation, backend);
    *view = (struct endpoint_view){.condition = subject->condition,
                                   .is_local = subject->is_local,
                                   .has_affinity = simulation->has_affinity,
                                   .ready_count = count_ready(simulation)};
    for (unsigned index = 0; index < simulation->endpoint_count; index++) {
        const struct simulated_endpoint *sibling = &simulation->endpoints[index];
        if (sibling != subject && sibling->condition != ENDPOINT_NOT_READY)
            view->siblings[view->sibling_count++] = make_backend(index);
    }
}

static void check_limit(const struct simulation *simulation) {
    unsigned ready_count = count_ready(simulation);
    unsigned ejected_count = simulation_count_ejected(simulation);
    assert_true(3 * ejected_count <= ready_count || (ejected_count == 1 && ready_count == 2));
}

static void handle_event(void *context, const struct ejection_event *event) {
    struct simulation *simulation = context;
    struct simulated_endpoint *endpoint = get_endpoint(simulation, &event->endpoint->backend);
    assert_int_equal(endpoint->is_ejected, event->previous_state == EJECTION_EJECTED);
    endpoint->is_ejected = event->kind == EJECTION_EVENT_EJECTED;
    if (event->evidence)
        simulation->report_count++;
    if (!endpoint->is_ejected)
        return;
    check_limit(simulation);
    assert_true(endpoint->condition <= ENDPOINT_NODE_FAILING);
    bool is_repeated = event->previous_state == EJECTION_HALF_OPEN;
    assert_true(endpoint->failure_count >= (is_repeated ? endpoint->ejection_count + 5 : 5));
    assert_int_equal(event->endpoint->period,
                     is_repeated ? MIN(2 * endpoint->period, 5 * MINUTE) : 10 * SECOND);
    endpoint->period = event->endpoint->period;
    endpoint->ejection_time = simulation->now;
    endpoint->ejection_count++;
}

void simulation_start(struct simulation *simulation) {
    simulation->ejector.hooks = (struct ejector_hooks){
        .get_view = get_view, .handle_event = handle_event, .context = simulation};
    simulation->now = simulation->next_connect_time = simulation->next_tick_time = HOUR;
}

void simulation_release(struct simulation *simulation) {
    ejector_release(&simulation->ejector);
    RELEASE(simulation->pending);
}

static void report_connect(struct simulation *simulation, struct endpoint_connect connect,
                           enum connect_outcome outcome) {
    connect.outcome = outcome;
    ejector_record_connect(&simulation->ejector, &connect, simulation->now);
}

enum query_kind { QUERY_SCHEDULED, QUERY_EARLY };

/* Returns whether the connect is still pending. */
static bool query_connect(struct simulation *simulation, struct pending_connect *pending,
                          enum query_kind kind) {
    bool is_due = kind == QUERY_SCHEDULED && simulation->now - pending->connect.start_time >=
                                                 query_delays[pending->query_count];
    if ((is_due || kind == QUERY_EARLY) && pending->answer_time <= simulation->now) {
        report_connect(simulation, pending->connect, CONNECT_ANSWERED);
        return false;
    }
    if (!is_due)
        return true;
    if (pending->query_count == 0)
        report_connect(simulation, pending->connect, CONNECT_UNANSWERED);
    pending->query_count++;
    return pending->query_count < COUNT_OF(query_delays);
}

static void query_connects(struct simulation *simulation, enum query_kind kind) {
    uint32_t pending_count = 0;
    FOR_EACH(pending, simulation->pending)
        if (query_connect(simulation, pending, kind))
            simulation->pending.items[pending_count++] = *pending;
    simulation->pending.count = pending_count;
}

/* Returns MAX_ENDPOINTS if none is usable. */
static unsigned select_endpoint(const struct simulation *simulation, unsigned client) {
    unsigned indexes[MAX_ENDPOINTS], count = 0;
    for (unsigned index = 0; index < simulation->endpoint_count; index++) {
        const struct simulated_endpoint *endpoint = &simulation->endpoints[index];
        if (!endpoint->is_ejected && endpoint->condition != ENDPOINT_NOT_READY)
            indexes[count++] = index;
    }
    if (!count)
        return MAX_ENDPOINTS;
    return indexes[simulation->has_affinity ? client % count : random_under(count)];
}

static void start_connect(struct simulation *simulation) {
    unsigned client = random_under(simulation->client_count);
    unsigned index = select_endpoint(simulation, client);
    if (index == MAX_ENDPOINTS)
        return;
    struct simulated_endpoint *endpoint = &simulation->endpoints[index];
    struct endpoint_connect connect = {.port = {.service_key = "default/web", .name = "http"},
                                       .backend = make_backend(index),
                                       .client = make_address(2, client),
                                       .is_from_own_host =
                                           client == HOST_CLIENT && endpoint->is_local,
                                       .start_time = simulation->now};
    bool is_denied = client < simulation->denied_client_count && !connect.is_from_own_host;
    enum behaviour behaviour = is_denied ? simulation->denial : endpoint->behaviour;
    if (behaviour != BEHAVIOUR_ANSWER)
        endpoint->failure_count++;
    if (behaviour == BEHAVIOUR_REFUSE) {
        query_connects(simulation, QUERY_EARLY);
        report_connect(simulation, connect, CONNECT_REFUSED);
        return;
    }
    usec answer_time = behaviour == BEHAVIOUR_ANSWER ? simulation->now + endpoint->latency : NEVER;
    PUSH(simulation->pending,
         (struct pending_connect){.connect = connect, .answer_time = answer_time});
}

/* The ejector's timer fires before the sampler's, which is the less favourable order. */
static void run_tick(struct simulation *simulation) {
    if (simulation->ejector.endpoint_count)
        ejector_run_tick(&simulation->ejector, simulation->now);
    check_limit(simulation);
    FOR_EACH_IN(endpoint, &simulation->endpoints[0], simulation->endpoint_count) {
        if (!endpoint->is_ejected)
            continue;
        assert_true(endpoint->condition <= ENDPOINT_NODE_FAILING);
        assert_true(simulation->now - endpoint->ejection_time < endpoint->period);
    }
    query_connects(simulation, QUERY_SCHEDULED);
    simulation->next_tick_time = get_next_multiple(simulation->now, EJECTOR_TICK);
}

void simulation_run(struct simulation *simulation, usec duration) {
    usec end_time = simulation->now + duration;
    simulation->next_connect_time = simulation->rate ? simulation->now + 1 : NEVER;
    while (MIN(simulation->next_connect_time, simulation->next_tick_time) <= end_time) {
        simulation->now = MIN(simulation->next_connect_time, simulation->next_tick_time);
        if (simulation->now == simulation->next_tick_time) {
            run_tick(simulation);
        } else {
            start_connect(simulation);
            simulation->next_connect_time += 1 + random_under(2 * SECOND / simulation->rate);
        }
    }
    simulation->now = end_time;
}

void simulation_pause_agent(struct simulation *simulation, usec duration) {
    simulation->now += duration;
    run_tick(simulation);
}

void simulation_answer_direct_connect(struct simulation *simulation, unsigned index) {
    simulation->now++;
    struct endpoint_connect connect = {.backend = make_backend(index),
                                       .client = make_address(3, 0),
                                       .start_time = simulation->now};
    report_connect(simulation, connect, CONNECT_ANSWERED);
}
