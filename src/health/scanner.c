#include "health/scanner.h"

constexpr usec FIRST_SCAN_DELAY = SECOND;
constexpr usec SCAN_PERIOD = 10 * SECOND;
/* The time between two periodic reads is at least this multiple of the CPU time of one. */
constexpr int SCAN_COOLDOWN_FACTOR = 250;
/* Overrides the cooldown for a very large table. */
constexpr usec MAX_SCAN_PERIOD = 2 * MINUTE;
/* An address stays in the table for this long before the read that finds it unused. */
constexpr usec DESTINATION_RETENTION = 5 * SECOND;

constexpr usec READ_INTERVAL = 400 * MILLISECOND;
/* Inspections get 1/50 of a core, and a burst. */
constexpr int INSPECTION_BUDGET_DIVISOR = 50;
constexpr usec MAX_INSPECTION_BUDGET = 2 * SECOND;
/* A node whose state has just changed may overdraw the budget, so that a lasting fault does not
 * delay a new one. */
constexpr usec MAX_OVERDRAFT = 10 * SECOND;
constexpr usec URGENCY_DURATION = 10 * SECOND;

void scanner_record_connection(struct scanner *scanner, struct monitored_node *node,
                               const struct flow *flow, usec now) {
    monitored_node_record_use(node, now);
    connection_list_add(&scanner->poller.list, node, flow, now);
    if (async_dump_is_running(&scanner->dump))
        connection_list_add(&scanner->read_connections, node, flow, now);
}

static void record_read_connection(struct scanner *scanner, const struct flow *flow) {
    usec time = scanner->read_start_time;
    struct monitored_node *node = destinations_record_use(scanner->destinations, flow, time);
    if (!node || !flow->is_established)
        return;
    monitored_node_record_use(node, time);
    connection_list_add(&scanner->read_connections, node, flow, time);
}

static int visit_entry(const struct nlmsghdr *entry, void *context) {
    struct scanner *scanner = context;
    struct flow flow;
    if (!conntrack_parse(entry, &flow))
        return MNL_CB_OK;
    if (flow.original_destination.protocol == IPPROTO_TCP && flow.is_answered && !flow.is_closed)
        record_read_connection(scanner, &flow);
    if (scanner->phase == SCANNER_FIRST_READ)
        inspection_visit_first(&scanner->inspection, &flow);
    else if (scanner->phase == SCANNER_SECOND_READ)
        inspection_visit_second(&scanner->inspection, entry, &flow, scanner->read_start_time);
    return MNL_CB_OK;
}

static void apply_read(struct scanner *scanner) {
    connection_list_release(&scanner->poller.list);
    scanner->poller.list = scanner->read_connections;
    scanner->read_connections = (struct connection_list){};
    destinations_remove_unused(scanner->destinations,
                               scanner->read_start_time - DESTINATION_RETENTION);
    FOR_EACH_HASHED(node, scanner->destinations->nodes->table)
        if (node->peer)
            node->peer->is_in_use = node->last_use_time >= scanner->read_start_time;
}

static void handle_failure(struct scanner *scanner, const char *reason) {
    log_once(&scanner->failure_filter, LOG_WARNING,
             "cannot read conntrack, so no node is marked unreachable: %s", reason);
    inspection_cancel(&scanner->inspection);
    connection_list_release(&scanner->read_connections);
    scanner->phase = SCANNER_IDLE;
}

static void on_progress(void *context, bool finished, int result) {
    struct scanner *scanner = context;
    if (!finished)
        return;
    scanner->read_cost = scanner->dump.cpu_time;
    if (scanner->phase != SCANNER_PERIODIC_READ)
        scanner->inspection_budget -= scanner->read_cost;
    if (result < 0 && result != -ENOENT) {
        handle_failure(scanner, strerror(-result));
        return;
    }
    log_filter_reset(&scanner->failure_filter);
    apply_read(scanner);
    if (scanner->phase == SCANNER_FIRST_READ)
        inspection_end_first_read(&scanner->inspection);
    else if (scanner->phase == SCANNER_SECOND_READ)
        inspection_finish(&scanner->inspection);
    scanner->phase = scanner->phase == SCANNER_FIRST_READ ? SCANNER_BETWEEN_READS : SCANNER_IDLE;
}

static void start_read(struct scanner *scanner, enum scanner_phase phase, usec now) {
    scanner->phase = phase;
    scanner->read_start_time = now;
    struct request request;
    const struct nlmsghdr *message =
        conntrack_build_full_dump_request(&request, phase == SCANNER_PERIODIC_READ);
    struct error error;
    if (async_dump_start(&scanner->dump, message, &error) < 0)
        handle_failure(scanner, error.message);
}

static bool is_inspection_due(const struct scanner *scanner, usec now) {
    const struct monitored_nodes *nodes = scanner->destinations->nodes;
    bool is_due = false;
    FOR_EACH_HASHED(node, nodes->table) {
        bool is_needed = node->peer && detector_needs_inspection(nodes->detector, node->peer);
        if (is_needed && node->inspected_answer_time != node->peer->last_answer_time) {
            node->inspected_answer_time = node->peer->last_answer_time;
            node->urgent_since = now;
        }
        usec min_budget = now - node->urgent_since < URGENCY_DURATION ? -MAX_OVERDRAFT : 0;
        if (is_needed && scanner->inspection_budget > min_budget)
            is_due = true;
    }
    return is_due;
}

static bool is_scan_due(const struct scanner *scanner, usec now) {
    usec elapsed = now - scanner->read_start_time + DETECTOR_TICK / 2;
    return elapsed >= MAX_SCAN_PERIOD ||
           (elapsed >= SCAN_PERIOD && elapsed >= scanner->read_cost * SCAN_COOLDOWN_FACTOR);
}

void scanner_run_tick(struct scanner *scanner, usec now) {
    scanner->inspection_budget += (now - scanner->tick_time) / INSPECTION_BUDGET_DIVISOR;
    if (scanner->inspection_budget > MAX_INSPECTION_BUDGET)
        scanner->inspection_budget = MAX_INSPECTION_BUDGET;
    scanner->tick_time = now;
    connection_poller_run_tick(&scanner->poller, now);

    /* With a slow read, each entry is still visited about READ_INTERVAL apart, or more. */
    if (scanner->phase == SCANNER_BETWEEN_READS &&
        now - scanner->read_start_time + DETECTOR_TICK / 2 >= READ_INTERVAL) {
        if (scanner->inspection.needs_second_read) {
            start_read(scanner, SCANNER_SECOND_READ, now);
        } else {
            inspection_finish(&scanner->inspection);
            scanner->phase = SCANNER_IDLE;
        }
    } else if (scanner->phase == SCANNER_IDLE && is_inspection_due(scanner, now)) {
        inspection_begin(&scanner->inspection, now);
        start_read(scanner, SCANNER_FIRST_READ, now);
    } else if (scanner->phase == SCANNER_IDLE && is_scan_due(scanner, now)) {
        start_read(scanner, SCANNER_PERIODIC_READ, now);
    }
}

int scanner_open(struct scanner *scanner, struct destinations *destinations,
                 struct endpoint_probes *endpoint_probes, struct error *error) {
    usec now = get_monotonic_time();
    *scanner = (struct scanner){
        .destinations = destinations,
        .inspection = {.destinations = destinations, .endpoint_probes = endpoint_probes},
        .dump = {.visit = visit_entry, .progress = on_progress, .context = scanner},
        .read_start_time = now + FIRST_SCAN_DELAY - SCAN_PERIOD,
        .inspection_budget = MAX_INSPECTION_BUDGET,
        .tick_time = now};
    scanner->poller.nodes = destinations->nodes;
    if (netlink_open(&scanner->inspection.socket, error) < 0)
        return -EINVAL;
    scanner->poller.socket = scanner->inspection.socket;
    return 0;
}

void scanner_close(struct scanner *scanner) {
    async_dump_close(&scanner->dump);
    inspection_cancel(&scanner->inspection);
    connection_list_release(&scanner->poller.list);
    connection_list_release(&scanner->read_connections);
    netlink_close(&scanner->inspection.socket);
}
