#include "health/ejection_evidence.h"

#include <sys/param.h>

/* Results that precede a failure by more than this do not affect its attribution. */
constexpr usec COMPARISON_WINDOW = MINUTE;

static uint64_t hash_backend(const struct frontend *backend) {
    return XXH3_64bits(backend, sizeof(*backend));
}

/* `subject_hash` is that of a backend or of a port. */
static uint64_t hash_client(uint64_t subject_hash, const struct address *client) {
    return XXH3_64bits_withSeed(client, sizeof(*client), subject_hash);
}

/* The subject for those answers of a port that went to the answering backend's own host. */
static uint64_t get_own_host_subject(uint64_t port_hash) {
    return ~port_hash;
}

uint64_t port_identity_hash(const struct port_identity *port) {
    return XXH3_64bits_withSeed(port->name, strlen(port->name),
                                hash_string(port->service_key) + port->family);
}

static struct connect_times get_client_times(const struct ejection_evidence *evidence,
                                             uint64_t subject_hash, const struct address *client) {
    return connect_history_get(&evidence->by_client, hash_client(subject_hash, client));
}

void ejection_evidence_record(struct ejection_evidence *evidence,
                              const struct endpoint_connect *connect) {
    uint64_t backend_hash = hash_backend(&connect->backend);
    uint64_t pair_hash = hash_client(backend_hash, &connect->client);
    if (connect->outcome != CONNECT_ANSWERED) {
        connect_history_update(&evidence->by_client, pair_hash,
                               (struct connect_times){.failed = connect->start_time});
        return;
    }
    struct connect_times times = {.answered = connect->start_time};
    connect_history_update(&evidence->by_endpoint, backend_hash, times);
    connect_history_update(&evidence->by_client, pair_hash, times);
    if (!connect->port.service_key)
        return;
    uint64_t port_hash = port_identity_hash(&connect->port);
    uint64_t subject_hash = connect->is_from_own_host ? get_own_host_subject(port_hash) : port_hash;
    connect_history_update(&evidence->by_endpoint, port_hash, times);
    connect_history_update(&evidence->by_client, hash_client(subject_hash, &connect->client),
                           times);
}

/* Whether the client's latest connect failed on most of the endpoints that it has tried. */
static bool is_client_at_fault(const struct ejection_evidence *evidence,
                               const struct endpoint_view *view,
                               const struct failed_connect *failure) {
    size_t failing_count = 1, answering_count = 0;
    usec window_start = MAX(failure->start_time - COMPARISON_WINDOW, 0);
    FOR_EACH_IN(sibling, &view->siblings[0], view->sibling_count) {
        struct connect_times times =
            get_client_times(evidence, hash_backend(sibling), &failure->client);
        if (MAX(times.answered, times.failed) <= window_start)
            continue;
        if (times.failed > times.answered)
            failing_count++;
        else
            answering_count++;
    }
    return failing_count > 1 && failing_count > answering_count;
}

static bool has_answered_client(const struct ejection_evidence *evidence,
                                const struct frontend *backend, const struct address *client) {
    return get_client_times(evidence, hash_backend(backend), client).answered != 0;
}

bool ejection_evidence_may_be_endpoint_failure(const struct ejection_evidence *evidence,
                                               const struct frontend *backend,
                                               const struct failed_connect *failure) {
    usec answer_time = connect_history_get(&evidence->by_endpoint, hash_backend(backend)).answered;
    if (failure->start_time <= answer_time)
        return false;
    bool has_recent_answer = answer_time && failure->start_time - answer_time < COMPARISON_WINDOW;
    return !has_recent_answer || has_answered_client(evidence, backend, &failure->client);
}

bool ejection_evidence_is_endpoint_failure(const struct ejection_evidence *evidence,
                                           const struct frontend *backend,
                                           const struct endpoint_view *view,
                                           const struct failed_connect *failure) {
    return ejection_evidence_may_be_endpoint_failure(evidence, backend, failure) &&
           !is_client_at_fault(evidence, view, failure);
}

/* The streak of `backend` is not empty, so an answer after `start_time` is a sibling's. */
static enum sibling_answer find_sibling_answer(const struct ejection_evidence *evidence,
                                               uint64_t port_hash, const struct frontend *backend,
                                               const struct endpoint_view *view,
                                               const struct failed_connect *failure,
                                               usec start_time) {
    const struct address *client = &failure->client;
    if (get_client_times(evidence, port_hash, client).answered > start_time)
        return SIBLING_ANSWER_SAME_CLIENT;
    /* A local sibling answers this host even if a NetworkPolicy denies it on other nodes. */
    bool was_admitted = has_answered_client(evidence, backend, client);
    if ((was_admitted || view->is_local) &&
        get_client_times(evidence, get_own_host_subject(port_hash), client).answered > start_time)
        return SIBLING_ANSWER_SAME_CLIENT;
    /* A new NetworkPolicy drops the connects of a client that was admitted, so only refusals count.
     */
    if (view->has_affinity && was_admitted && failure->outcome == CONNECT_REFUSED &&
        connect_history_get(&evidence->by_endpoint, port_hash).answered > start_time)
        return SIBLING_ANSWER_OTHER_CLIENT;
    return SIBLING_ANSWER_NONE;
}

struct streak_summary ejection_evidence_summarize(const struct ejection_evidence *evidence,
                                                  uint64_t port_hash,
                                                  const struct frontend *backend,
                                                  const struct endpoint_view *view,
                                                  const struct connect_streak *streak) {
    struct streak_summary summary = {.start_time = NEVER, .first_unanswered_time = NEVER};
    FOR_EACH_IN(failure, &streak->failures[0], streak->count) {
        if (!ejection_evidence_is_endpoint_failure(evidence, backend, view, failure))
            continue;
        if (summary.start_time == NEVER) {
            summary.start_time = failure->start_time;
            summary.client = failure->client;
        }
        if (failure->outcome == CONNECT_REFUSED) {
            summary.refused_count++;
        } else {
            summary.unanswered_count++;
            summary.first_unanswered_time = MIN(summary.first_unanswered_time, failure->start_time);
        }
        enum sibling_answer answer =
            find_sibling_answer(evidence, port_hash, backend, view, failure, summary.start_time);
        if (answer > summary.sibling_answer) {
            summary.sibling_answer = answer;
            summary.client = failure->client;
        }
    }
    return summary;
}

void ejection_evidence_release(struct ejection_evidence *evidence) {
    connect_history_release(&evidence->by_endpoint);
    connect_history_release(&evidence->by_client);
}

static const char *describe_outcomes(const struct streak_summary *summary) {
    if (!summary->unanswered_count)
        return "refused";
    return summary->refused_count ? "refused or unanswered" : "unanswered";
}

char *streak_summary_to_string(const struct streak_summary *summary) {
    unsigned count = summary->refused_count + summary->unanswered_count;
    struct address_string client = address_to_string(&summary->client);
    byte_vector text = {};
    append_string(&text, "%s%u %s %s", count == STREAK_CAPACITY ? "at least " : "", count,
                  select_plural(count, "connect was", "consecutive connects were"),
                  describe_outcomes(summary));
    if (summary->sibling_answer == SIBLING_ANSWER_SAME_CLIENT)
        append_string(&text, ", and another endpoint answered the same client, %s", client.text);
    else if (summary->sibling_answer == SIBLING_ANSWER_OTHER_CLIENT)
        append_string(&text, ", the client %s has affinity to it, and another endpoint answered",
                      client.text);
    else
        append_string(&text, ", for the client %s", client.text);
    return text.items;
}
