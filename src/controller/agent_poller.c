#include "controller/agent_poller.h"

#include "base/backoff.h"
#include "controller/agent_request.h"
#include "decode/kinds.h"

#include <sys/param.h>

constexpr int MAX_CONCURRENT_REQUESTS = 200;
constexpr usec SCHEDULE_PERIOD = 250 * MILLISECOND;
/* Agents receive a new shift at the same time as the controller, and need time to apply it. */
constexpr usec FIRST_POLL_DELAY = 100 * MILLISECOND;
constexpr usec FIRST_RETRY_DELAY = 500 * MILLISECOND;
/* While connections drain, polls repeat at this rate: 100 a second over all nodes. */
constexpr usec DRAIN_PERIOD_PER_NODE = 10 * MILLISECOND;
constexpr usec MIN_DRAIN_PERIOD = SECOND;
/* An agent counts once a second, and may receive a mark later than the controller. */
constexpr usec COUNT_LAG = 1500 * MILLISECOND;
/* An agent that has confirmed may later be replaced or fail, so polls continue more slowly. */
constexpr int RECHECK_PERIOD_FACTOR = 5;
constexpr usec MAX_POLL_PERIOD = 30 * SECOND;
/* A node whose polls fail for this long may run another proxy. The limit is longer for a node on
 * which an agent has answered, so that it covers the replacement of that agent's Pod. */
constexpr usec NO_ANSWER_TIMEOUT = 7 * SECOND;
constexpr usec AGENT_NO_ANSWER_TIMEOUT = 2 * MINUTE;

enum poll_target_state {
    POLL_TARGET_WAITING, /* for `poll_time` */
    POLL_TARGET_REQUESTING,
};

struct poll_target {
    struct agent_report report; /* first, so that get_target() can cast */
    struct agent_poller *poller;
    enum poll_target_state state;
    struct transfer *transfer; /* allocated only in POLL_TARGET_REQUESTING */
    usec poll_time;
    usec request_time; /* wall clock; the start of the last request */
    struct backoff backoff;
    bool should_answer;  /* the node is Ready and outside all shifts */
    bool has_had_agent;  /* an agent has answered since the poller became active */
    usec silent_since;   /* the end of the first of consecutive failed polls, or 0 */
    usec last_poll_time; /* the end of the last poll */
};

static struct poll_target *get_target(struct agent_report *report) {
    return (struct poll_target *)report;
}

static struct poll_target *ensure_poll_target(struct agent_poller *poller, const char *node_name) {
    struct agent_report *report;
    HASH_FIND_STR(poller->reports, node_name, report);
    if (report)
        return get_target(report);
    struct poll_target *target = NEW(struct poll_target);
    *target = (struct poll_target){
        .report.node_name = copy_string(node_name), .poller = poller, .state = POLL_TARGET_WAITING};
    HASH_ADD_STR(poller->reports, node_name, &target->report);
    return target;
}

static void release_request(struct poll_target *target) {
    assert(target->state == POLL_TARGET_REQUESTING && target->poller->request_count > 0);
    transfer_release(target->transfer);
    free(TAKE(target->transfer));
    target->poller->request_count--;
    target->state = POLL_TARGET_WAITING;
}

static void remove_poll_target(struct agent_poller *poller, struct poll_target *target) {
    if (target->state == POLL_TARGET_REQUESTING)
        release_request(target);
    UNHASH(poller->reports, &target->report);
    agent_report_clear(&target->report);
    free(target->report.node_name);
    free(target);
}

static void update_silence(struct poll_target *target, usec now) {
    enum poll_result result = target->report.result;
    target->last_poll_time = now;
    if (result == POLL_AGENT)
        target->has_had_agent = true;
    if (result == POLL_AGENT || poll_result_is_other_proxy(result))
        target->silent_since = 0;
    else if (!target->silent_since)
        target->silent_since = now;
}

/* Whether the node's last reply will soon be outdated: a count is missing, or a drain lowers it. */
static bool expects_new_counts(const struct agent_poller *poller,
                               const struct agent_report *report) {
    if (!report->connections || !poller->counted_shifts.count)
        return false;
    if (report->precedes_marks)
        return true;
    FOR_EACH(identity, poller->counted_shifts) {
        int64_t count = agent_report_get_connections(report, *identity);
        if (count < 0 || (count > 0 && poller->has_drain))
            return true;
    }
    return false;
}

static bool contains_all_strings(const string_vector *strings, const string_vector *required) {
    FOR_EACH(string, *required)
        if (!strings_contain(strings, *string))
            return false;
    return true;
}

static usec get_drain_period(const struct agent_poller *poller) {
    usec period = MAX(HASH_COUNT(poller->reports) * DRAIN_PERIOD_PER_NODE, MIN_DRAIN_PERIOD);
    return MIN(period, MAX_POLL_PERIOD);
}

static void schedule_poll(struct poll_target *target, usec now) {
    const struct agent_poller *poller = target->poller;
    usec drain_period = get_drain_period(poller);
    usec recheck_period = MIN(drain_period * RECHECK_PERIOD_FACTOR, MAX_POLL_PERIOD);
    if (poller->has_pool_drain)
        recheck_period = drain_period;
    usec delay = recheck_period;
    if (contains_all_strings(&target->report.applied_shifts, &poller->expected_shifts)) {
        target->backoff = (struct backoff){};
        if (expects_new_counts(poller, &target->report))
            delay = drain_period;
    } else {
        struct backoff_policy policy = {.initial_delay = FIRST_RETRY_DELAY,
                                        .max_delay = recheck_period};
        delay = backoff_advance(&target->backoff, &policy, now);
    }
    target->poll_time = now + delay;
}

static void on_reply(void *context, CURLcode code, const char *failure) {
    struct poll_target *target = context;
    struct agent_poller *poller = target->poller;
    agent_report_update(&target->report, target->transfer, code);
    target->report.poll_time = target->request_time;
    release_request(target);
    usec now = get_monotonic_time();
    target->report.precedes_marks = now < poller->marks_counted_time;
    update_silence(target, now);
    schedule_poll(target, now);
    /* Targets may be waiting for MAX_CONCURRENT_REQUESTS. */
    timer_start_within(&poller->timer, 10 * MILLISECOND);
    callback_run(poller->report_changed);
}

static void start_request(struct poll_target *target, const struct node *node) {
    assert(target->state == POLL_TARGET_WAITING);
    struct agent_poller *poller = target->poller;
    target->transfer = NEW(struct transfer);
    *target->transfer = (struct transfer){.finished = on_reply, .context = target};
    target->request_time = get_wall_time();
    agent_request_start(&poller->http, target->transfer, node, poller->port);
    target->state = POLL_TARGET_REQUESTING;
    poller->request_count++;
}

static void start_due_requests(struct agent_poller *poller, bool should_answer) {
    usec now = get_monotonic_time();
    FOR_EACH_HASHED(report, poller->reports) {
        struct poll_target *target = get_target(report);
        if (poller->request_count == MAX_CONCURRENT_REQUESTS)
            return;
        if (target->should_answer != should_answer || target->state != POLL_TARGET_WAITING ||
            target->poll_time > now)
            continue;
        const struct node *node = cluster_find(poller->cluster, KIND_NODE, report->node_name);
        if (node_can_be_polled(node))
            start_request(target, node);
    }
}

/* Nodes that are shifted or not Ready come last, because their requests are likely to time out. */
static void poll_due_targets(void *context) {
    struct agent_poller *poller = context;
    assert(poller->expected_shifts.count > 0);
    start_due_requests(poller, true);
    start_due_requests(poller, false);
    timer_start_after(&poller->timer, SCHEDULE_PERIOD);
}

static void update_poll_targets(struct agent_poller *poller, const shift_set *shifts) {
    FOR_EACH_HASHED(report, poller->reports)
        if (!node_can_be_polled(cluster_find(poller->cluster, KIND_NODE, report->node_name)))
            remove_poll_target(poller, get_target(report));
    FOR_EACH_OBJECT(node, node, poller->cluster, KIND_NODE) {
        if (!node_can_be_polled(node))
            continue;
        struct poll_target *target = ensure_poll_target(poller, node->object.key);
        bool should_answer = node->info.is_ready && !shifts_cover(shifts, node, node->info.zone);
        /* The polls that failed while a node was booting do not count. */
        if (should_answer && !target->should_answer) {
            target->silent_since = target->poll_time = 0;
            target->backoff = (struct backoff){};
        }
        target->should_answer = should_answer;
    }
}

static bool is_persistently_silent(const struct poll_target *target) {
    usec limit = target->has_had_agent ? AGENT_NO_ANSWER_TIMEOUT : NO_ANSWER_TIMEOUT;
    return target->silent_since && target->last_poll_time - target->silent_since >= limit;
}

/* A shifted node has clients too, so its reply counts, but not its silence. */
static bool finds_other_proxy(const struct agent_poller *poller) {
    FOR_EACH_HASHED(report, poller->reports) {
        const struct poll_target *target = get_target(report);
        if (poll_result_is_other_proxy(report->result) ||
            (target->should_answer && is_persistently_silent(target)))
            return true;
    }
    return false;
}

void agent_poller_set_expected(struct agent_poller *poller, const shift_set *shifts) {
    string_vector identities = {};
    poller->has_drain = poller->has_pool_drain = false;
    strings_release(&poller->counted_shifts);
    FOR_EACH(active, *shifts) {
        PUSH(identities, copy_string(active->identity));
        if (!active_shift_is_partial(active))
            PUSH(poller->counted_shifts, copy_string(active->identity));
        if (active->drain != NEVER || active->drain_idle != NEVER)
            poller->has_drain = true;
        if (strings_equal(active->shift->source, POOL_DRAIN_SOURCE))
            poller->has_pool_drain = true;
    }
    bool has_new_shift = !contains_all_strings(&poller->expected_shifts, &identities);
    strings_release(&poller->expected_shifts);
    poller->expected_shifts = identities;

    if (!identities.count) {
        FOR_EACH_HASHED(report, poller->reports)
            remove_poll_target(poller, get_target(report));
        timer_stop(&poller->timer);
        poller->has_other_proxy = false;
        return;
    }
    update_poll_targets(poller, shifts);
    if (has_new_shift) {
        FOR_EACH_HASHED(report, poller->reports) {
            get_target(report)->poll_time = 0;
            get_target(report)->backoff = (struct backoff){};
        }
        timer_start_within(&poller->timer, FIRST_POLL_DELAY);
    }
    if (finds_other_proxy(poller) != poller->has_other_proxy) {
        poller->has_other_proxy = !poller->has_other_proxy;
        callback_run(poller->report_changed);
    }
}

void agent_poller_expire_counts(struct agent_poller *poller) {
    usec now = get_monotonic_time(), poll_time = now + get_drain_period(poller);
    poller->marks_counted_time = now + COUNT_LAG;
    FOR_EACH_HASHED(report, poller->reports) {
        report->precedes_marks = true;
        get_target(report)->poll_time = MIN(get_target(report)->poll_time, poll_time);
    }
}

void agent_poller_open(struct agent_poller *poller, const struct cluster *cluster, uint16_t port,
                       struct callback report_changed) {
    *poller =
        (struct agent_poller){.cluster = cluster, .port = port, .report_changed = report_changed};
    http_open(&poller->http);
    timer_open(&poller->timer, poll_due_targets, poller);
}

void agent_poller_close(struct agent_poller *poller) {
    agent_poller_set_expected(poller, &(shift_set){});
    assert(poller->request_count == 0);
    timer_close(&poller->timer);
    http_close(&poller->http);
}
