#include "dataplane/conntrack_cleaner.h"

/* Lets packets that met the old rules reach their conntrack entries. */
constexpr usec IN_FLIGHT_DELAY = 5 * MILLISECOND;
/* A backend that is only shifted has answered by then, and a client resends after 1 s. */
constexpr usec ANSWER_DELAY = 200 * MILLISECOND;
/* Endpoints are removed far more often than they are shifted, so those passes are rarer. */
constexpr usec REMOVAL_DELAY = 500 * MILLISECOND;
constexpr usec RETRY_DELAY = 5 * SECOND;
/* Until the next pass, if the resetter has had no room for a connection. */
constexpr usec BACKLOG_DELAY = 2 * SECOND;
/* A pass over even an empty conntrack table takes milliseconds of CPU. So the cooldown after each
 * is this multiple of its duration. */
constexpr int COOLDOWN_FACTOR = 30;
constexpr usec MAX_COOLDOWN = 200 * MILLISECOND;

static void request_pass(struct pass_schedule *schedule, usec delay) {
    usec due = get_monotonic_time() + delay;
    if (due < schedule->due)
        schedule->due = due;
}

static void queue_reset(struct conntrack_cleaner *cleaner, const struct flow *flow,
                        struct reset_order order) {
    if (resetter_add(cleaner->resetter, flow, order))
        return;
    request_pass(cleaner->current, BACKLOG_DELAY);
    cleaner->current->includes_answered = true;
}

static int visit_flow(const struct nlmsghdr *entry, void *context) {
    struct conntrack_cleaner *cleaner = context;
    struct flow flow;
    if (!conntrack_parse(entry, &flow))
        return MNL_CB_OK;
    struct reset_inputs inputs = {.table = cleaner->table,
                                  .host_addresses = &cleaner->host_addresses,
                                  .reset_backends = cleaner->reset_backends,
                                  .unselected_backends = &cleaner->unselected_backends};
    struct reset_order order = flow_get_reset_order(&inputs, &flow);
    bool needs_reset = order.scope != RESET_NOTHING;
    if (needs_reset && resetter_is_enabled(cleaner->resetter)) {
        queue_reset(cleaner, &flow, order);
    } else if ((needs_reset && flow.is_translated) ||
               flow_is_stale(cleaner->table, &cleaner->host_addresses, &cleaner->removed_frontends,
                             &flow)) {
        conntrack_queue_deletion(entry, &cleaner->deletions);
        cleaner->queued_count++;
    }
    return MNL_CB_OK;
}

static usec get_start_time(const struct pass_schedule *schedule) {
    return schedule->due > schedule->cooldown_end ? schedule->due : schedule->cooldown_end;
}

static struct pass_schedule *get_next_schedule(struct conntrack_cleaner *cleaner) {
    struct pass_schedule *next = cleaner->schedules;
    FOR_EACH_IN(schedule, cleaner->schedules, PORT_PROTOCOL_COUNT)
        if (get_start_time(schedule) < get_start_time(next))
            next = schedule;
    return next;
}

static void update_timer(struct conntrack_cleaner *cleaner) {
    if (!cleaner->current)
        timer_start_at(&cleaner->timer, get_start_time(get_next_schedule(cleaner)));
}

static void finish_pass(struct conntrack_cleaner *cleaner, const char *failure) {
    struct pass_schedule *schedule = TAKE(cleaner->current);
    usec now = get_monotonic_time(), duration = now - cleaner->started_at;
    usec cooldown = duration * COOLDOWN_FACTOR;
    schedule->cooldown_end = now + (cooldown < MAX_COOLDOWN ? cooldown : MAX_COOLDOWN);
    if (failure) {
        log_warning("cannot read conntrack to delete stale entries, and will try again: %s",
                    failure);
        request_pass(schedule, RETRY_DELAY);
        schedule->includes_answered = true;
        conntrack_cleaner_add_removed(cleaner, &cleaner->removed_frontends);
    } else {
        cleaner->total_deleted_count += cleaner->deleted_count;
        histogram_observe(&cleaner->durations, duration);
        log_debug("deleted %zu stale %s %s conntrack %s in %.1f ms", cleaner->deleted_count,
                  family_to_string(cleaner->table->family), protocol_to_string(schedule->protocol),
                  select_plural(cleaner->deleted_count, "entry", "entries"),
                  usec_to_seconds(duration) * 1000);
    }
    RELEASE(cleaner->removed_frontends);
    RELEASE(cleaner->deletions);
    RELEASE(cleaner->unselected_backends);
    resetter_request_report(cleaner->resetter);
    update_timer(cleaner);
}

static void on_progress(void *context, bool finished, int result) {
    struct conntrack_cleaner *cleaner = context;
    size_t failure_count = conntrack_delete(cleaner->socket, &cleaner->deletions);
    if (failure_count < cleaner->queued_count)
        cleaner->deleted_count += cleaner->queued_count - failure_count;
    cleaner->queued_count = 0;
    if (finished)
        finish_pass(cleaner, result < 0 && result != -ENOENT ? strerror(-result) : nullptr);
}

static void start_pass(void *context) {
    struct conntrack_cleaner *cleaner = context;
    assert(!cleaner->current);
    struct pass_schedule *schedule = get_next_schedule(cleaner);
    struct request request;
    bool only_unanswered = schedule->protocol == IPPROTO_TCP && !schedule->includes_answered;
    const struct nlmsghdr *message = conntrack_build_dump_request(
        &request, cleaner->table->family, schedule->protocol, only_unanswered);
    cleaner->current = schedule;
    cleaner->started_at = get_monotonic_time();
    cleaner->deleted_count = 0;
    cleaner->removed_frontends = schedule->removed_frontends;
    SORT(cleaner->removed_frontends, compare_frontends);
    *schedule = (struct pass_schedule){.protocol = schedule->protocol, .due = NEVER};
    host_get_addresses(&cleaner->host_addresses);
    if (schedule->protocol == IPPROTO_TCP && !only_unanswered)
        cleaner->unselected_backends =
            list_unselected_backends(cleaner->table, cleaner->reset_backends);
    struct error error;
    if (async_dump_start(&cleaner->dump, message, &error) < 0)
        finish_pass(cleaner, error.message);
}

void conntrack_cleaner_add_removed(struct conntrack_cleaner *cleaner,
                                   const frontend_vector *frontends) {
    FOR_EACH(frontend, *frontends)
        FOR_EACH_IN(schedule, cleaner->schedules, PORT_PROTOCOL_COUNT)
            if (schedule->protocol == frontend->protocol)
                PUSH(schedule->removed_frontends, *frontend);
}

/* NEVER if `stale` does not concern the protocol. */
static usec get_delay(uint8_t protocol, enum stale_state stale) {
    if (protocol == IPPROTO_UDP)
        return stale & STALE_UDP_FLOWS ? IN_FLIGHT_DELAY : NEVER;
    if (stale & STALE_PENDING_CONNECTS)
        return ANSWER_DELAY;
    if (stale & STALE_CONNECTIONS)
        return IN_FLIGHT_DELAY;
    return stale & STALE_DESTINATIONS ? REMOVAL_DELAY : NEVER;
}

void conntrack_cleaner_schedule(struct conntrack_cleaner *cleaner, enum stale_state stale) {
    if (stale & STALE_FALLBACK_CONNECTIONS && cleaner->reset_backends->count)
        stale |= STALE_CONNECTIONS;
    FOR_EACH_IN(schedule, cleaner->schedules, PORT_PROTOCOL_COUNT) {
        usec delay = get_delay(schedule->protocol, stale);
        /* Each pass walks the kernel's whole hash table, so none runs for a protocol not in use. */
        bool is_in_use = cleaner->table->protocol_counts[schedule->protocol] ||
                         schedule->removed_frontends.count;
        if (delay == NEVER || !is_in_use)
            continue;
        request_pass(schedule, delay);
        if (stale & STALE_CONNECTIONS)
            schedule->includes_answered = true;
    }
    update_timer(cleaner);
}

void conntrack_cleaner_init(struct conntrack_cleaner *cleaner, const struct table *table,
                            struct resetter *resetter, struct mnl_socket *socket) {
    static const frontend_vector no_backends;
    *cleaner = (struct conntrack_cleaner){
        .table = table,
        .reset_backends = &no_backends,
        .resetter = resetter,
        .socket = socket,
        .dump = {.visit = visit_flow, .progress = on_progress, .context = cleaner},
        .durations.scale = &doubling_scale};
    for (size_t index = 0; index < PORT_PROTOCOL_COUNT; index++)
        cleaner->schedules[index] =
            (struct pass_schedule){.protocol = port_protocols[index], .due = NEVER};
    timer_open(&cleaner->timer, start_pass, cleaner);
}

void conntrack_cleaner_release(struct conntrack_cleaner *cleaner) {
    async_dump_close(&cleaner->dump);
    timer_close(&cleaner->timer);
    FOR_EACH_IN(schedule, cleaner->schedules, PORT_PROTOCOL_COUNT)
        RELEASE(schedule->removed_frontends);
    RELEASE(cleaner->host_addresses);
    RELEASE(cleaner->removed_frontends);
    RELEASE(cleaner->unselected_backends);
    RELEASE(cleaner->deletions);
}
