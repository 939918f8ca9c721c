#include "controller/lease.h"

#include <inttypes.h>
#include <sys/utsname.h>

constexpr usec ATTEMPT_PERIOD = 2 * SECOND;
constexpr usec URGENT_ATTEMPT_PERIOD = 250 * MILLISECOND;
constexpr usec REQUEST_TIMEOUT = 5 * SECOND;

bool lease_is_held(const struct lease *lease) {
    return election_is_leader(&lease->election, get_monotonic_time());
}

void lease_set_urgent(struct lease *lease, bool is_urgent) {
    if (is_urgent && lease->state == LEASE_WAITING)
        timer_start_within(&lease->timer, URGENT_ATTEMPT_PERIOD);
    lease->election.is_urgent = is_urgent;
}

void lease_set_annotation(struct lease *lease, const char *key, const char *value) {
    json_object_object_add(lease->annotations, key, json_object_new_string(value));
}

static void start_read(struct lease *lease) {
    lease->state = LEASE_READING;
    lease->attempt_start = get_monotonic_time();
    lease->request.method = "GET";
    api_start(lease->api, &lease->request, lease->path, nullptr);
}

static void start_claim(struct lease *lease) {
    bool exists = lease->election.observed != nullptr;
    AUTO_JSON json_object *claim = election_build_claim(&lease->election, get_wall_time());
    document_set(claim, "metadata.annotations", json_object_get(lease->annotations));
    lease->state = LEASE_CLAIMING;
    lease->request.method = exists ? "PUT" : "POST";
    api_start(lease->api, &lease->request, exists ? lease->path : lease->collection_path,
              document_to_json(claim));
}

static void finish_attempt(struct lease *lease, const struct api_result *result) {
    /* 409 means that another candidate wrote first. */
    if (result->failure && result->status != 409)
        log_once(&lease->failure_filter, LOG_ERR, "cannot use the Lease " LEASE_NAME ": %s",
                 result->failure);
    else
        log_filter_reset(&lease->failure_filter);
    lease->state = LEASE_WAITING;
    usec period = lease->election.is_urgent ? URGENT_ATTEMPT_PERIOD : ATTEMPT_PERIOD;
    timer_start_after(&lease->timer, period + get_random_below(period / 5));

    bool is_leader = lease_is_held(lease);
    if (is_leader == lease->was_leader)
        return;
    lease->was_leader = is_leader;
    log_info("%s, as %s", is_leader ? "leading" : "no longer leading", lease->election.identity);
    callback_run(lease->leadership_changed);
}

static void finish_stop(struct lease *lease) {
    api_cancel(&lease->request);
    timer_stop(&lease->timer);
    lease->state = LEASE_STOPPED;
    callback_run(lease->stopped);
}

static void on_reply(void *context, const struct api_result *result) {
    struct lease *lease = context;
    if (lease->state == LEASE_RELEASING) {
        finish_stop(lease);
        return;
    }
    assert(lease->state == LEASE_READING || lease->state == LEASE_CLAIMING);
    usec now = get_monotonic_time();
    AUTO_JSON json_object *stored =
        result->failure ? nullptr : json_parse_mapping(result->body->items, result->body->count);
    bool may_claim = false;
    if (lease->state == LEASE_CLAIMING && stored)
        election_record_claim(&lease->election, stored, lease->attempt_start, now);
    else if (lease->state == LEASE_READING && (stored || result->status == 404))
        may_claim = election_record_read(&lease->election, stored, now);
    if (may_claim)
        start_claim(lease);
    else
        finish_attempt(lease, result);
}

static void on_timer(void *context) {
    struct lease *lease = context;
    assert(lease->state == LEASE_WAITING || lease->state == LEASE_RELEASING);
    if (lease->state == LEASE_WAITING)
        start_read(lease);
    else
        finish_stop(lease);
}

void lease_open(struct lease *lease, struct api *api, const char *namespace,
                struct callback leadership_changed) {
    struct utsname host;
    uname(&host);
    AUTO_FREE char *escaped = url_escape(namespace);
    *lease = (struct lease){
        .api = api,
        .collection_path =
            format_string("/apis/coordination.k8s.io/v1/namespaces/%s/leases", escaped),
        .leadership_changed = leadership_changed,
        .annotations = check_allocation(json_object_new_object()),
        .election.identity =
            format_string("%s_%08" PRIx64, host.nodename, get_random_below(1LL << 32)),
        .request = {.timeout = REQUEST_TIMEOUT, .finished = on_reply, .context = lease},
    };
    lease->path = format_string("%s/" LEASE_NAME, lease->collection_path);
    timer_open(&lease->timer, on_timer, lease);
    start_read(lease);
}

void lease_stop(struct lease *lease, struct callback stopped) {
    assert(lease->state != LEASE_STOPPED && lease->state != LEASE_RELEASING);
    lease->stopped = stopped;
    AUTO_JSON json_object *released = election_resign(&lease->election, get_monotonic_time());
    if (!released) {
        finish_stop(lease);
        return;
    }
    lease->state = LEASE_RELEASING;
    lease->request.method = "PUT";
    api_start(lease->api, &lease->request, lease->path, document_to_json(released));
    /* The request's own timeout covers neither an exec plugin nor Retry-After. */
    timer_start_after(&lease->timer, REQUEST_TIMEOUT);
}

void lease_close(struct lease *lease) {
    assert(lease->state == LEASE_STOPPED);
    timer_close(&lease->timer);
    election_release(&lease->election);
    json_object_put(lease->annotations);
    free(lease->collection_path);
    free(lease->path);
}
