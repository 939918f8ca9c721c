#include "health/connect_sampler.h"

#include "health/event_filters.h"
#include "netlink/conntrack_queries.h"

constexpr usec TICK = CONNECT_TIME_TOLERANCE;
constexpr int MAX_REPLYING_FRONTENDS = 10'000;
/* For each sample, in addition to its scheduled ones. */
constexpr int MAX_EARLY_QUERIES = 4;

/* From the start of a connection. The last query follows the first SYN retransmission. */
static const usec query_delays[] = {250 * MILLISECOND, 750 * MILLISECOND, 1350 * MILLISECOND};

struct sample {
    byte_vector query;
    struct weighted_connect connect; /* its weight is 0 unless it is to be counted */
    usec start_time;
    uint32_t id;
    sample_key key;
    uint8_t scheduled_query_count, early_query_count;
    bool is_pending, is_late;
    bool is_entry_missing; /* the last scheduled query had no reply */
};

struct replying_frontend {
    struct frontend frontend;
    UT_hash_handle hh;
};

enum query_kind { QUERY_SCHEDULED, QUERY_EARLY };

static void clear_replying_frontends(struct connect_sampler *sampler) {
    FOR_EACH_HASHED(entry, sampler->replying_frontends) {
        UNHASH(sampler->replying_frontends, entry);
        free(entry);
    }
}

/* Many UDP Services never reply, so a missing reply counts only after a first one. */
static bool is_reply_expected(struct connect_sampler *sampler, const struct flow *flow) {
    const struct frontend *frontend = &flow->original_destination;
    struct replying_frontend *entry;
    HASH_FIND(hh, sampler->replying_frontends, frontend, sizeof(*frontend), entry);
    if (!entry && flow->is_answered) {
        if (HASH_COUNT(sampler->replying_frontends) == MAX_REPLYING_FRONTENDS)
            clear_replying_frontends(sampler);
        entry = NEW(struct replying_frontend);
        entry->frontend = *frontend;
        HASH_ADD(hh, sampler->replying_frontends, frontend, sizeof(entry->frontend), entry);
    }
    return entry != nullptr;
}

static void add_sample(void *context, const struct nlmsghdr *event, const struct flow *flow) {
    struct connect_sampler *sampler = context;
    uint16_t protocol = flow->original_destination.protocol;
    /* Conntrack also creates TCP entries for segments of connections that it does not know. */
    bool is_connect = protocol == IPPROTO_TCP ? flow->is_connecting
                                              : protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP;
    if (!is_connect ||
        !(flow->is_translated || sampler->hooks.needs_direct_flow(sampler->hooks.context, flow)))
        return;
    struct sample sample = {.start_time = sampler->next_start_time++,
                            .id = flow->id,
                            .key = flow_get_sample_key(flow),
                            .is_pending = true};
    if (protocol == IPPROTO_TCP && flow->is_translated)
        sample.connect = (struct weighted_connect){
            .frontend = flow->original_destination,
            .backend = flow->backend,
            .weight = 1U << sample_limits_get_shift(&sampler->events.limits, sample.key)};
    conntrack_queue_query(event, &sample.query);
    if (sample.query.count)
        PUSH(sampler->samples, sample);
}

static void add_new_samples(struct connect_sampler *sampler, usec now) {
    /* After a late tick, the age of the flows is unknown and counts as 0. */
    if (now - sampler->next_start_time >= query_delays[0])
        sampler->next_start_time = now;
    flow_events_read_creations(&sampler->events, add_sample, sampler);
    if (sampler->next_start_time < now)
        sampler->next_start_time = now;
}

static void count_connect(const struct connect_sampler *sampler, struct sample *sample,
                          enum connect_outcome outcome) {
    sample->connect.has_failed = outcome != CONNECT_ANSWERED;
    if (sample->connect.weight)
        sampler->hooks.count(sampler->hooks.context, &sample->connect);
}

static void report_result(const struct connect_sampler *sampler, struct sample *sample,
                          const struct flow *flow, enum connect_outcome outcome) {
    if (outcome == CONNECT_UNANSWERED)
        sample->is_late = true;
    else
        count_connect(sampler, sample, outcome);
    sampler->hooks.report(sampler->hooks.context,
                          &(struct connect_result){.flow = flow,
                                                   .outcome = outcome,
                                                   .start_time = sample->start_time,
                                                   .is_late = sample->is_late});
}

static void evaluate_sample(struct connect_sampler *sampler, uint32_t index,
                            const struct flow *flow, enum query_kind kind) {
    if (index >= sampler->samples.count)
        return;
    struct sample *sample = &sampler->samples.items[index];
    sample->is_entry_missing = false;
    if (sample->id != flow->id)
        return;
    bool is_datagram = flow->original_destination.protocol == IPPROTO_UDP;
    if (is_datagram && !is_reply_expected(sampler, flow))
        return;
    if (flow->is_answered) {
        sample->is_pending = false;
        report_result(sampler, sample, flow, CONNECT_ANSWERED);
    } else if (kind == QUERY_SCHEDULED) {
        sample->is_pending = sample->scheduled_query_count < COUNT_OF(query_delays);
        if (!sample->is_pending)
            count_connect(sampler, sample, CONNECT_UNANSWERED);
        /* The kernel answers a SYN immediately, whereas an application may reply later. */
        if (sample->scheduled_query_count == (is_datagram ? 2 : 1))
            report_result(sampler, sample, flow, CONNECT_UNANSWERED);
    }
}

static void on_scheduled_reply(void *sampler, uint32_t index, const struct flow *flow) {
    evaluate_sample(sampler, index, flow, QUERY_SCHEDULED);
}

static void on_early_reply(void *sampler, uint32_t index, const struct flow *flow) {
    evaluate_sample(sampler, index, flow, QUERY_EARLY);
}

static void add_query(struct conntrack_queries *queries, const struct connect_sampler *sampler,
                      const struct sample *sample) {
    conntrack_queries_add(queries, (const struct nlmsghdr *)sample->query.items,
                          (uint32_t)(sample - sampler->samples.items));
}

static void query_due_samples(struct connect_sampler *sampler, usec now) {
    struct conntrack_queries queries = {
        .socket = sampler->query_socket, .handle = on_scheduled_reply, .context = sampler};
    FOR_EACH(sample, sampler->samples) {
        if (!sample->is_pending ||
            now - sample->start_time < query_delays[sample->scheduled_query_count])
            continue;
        sample->is_pending = false; /* unless the reply shows that it is unanswered */
        sample->is_entry_missing = true;
        sample->scheduled_query_count++;
        add_query(&queries, sampler, sample);
    }
    conntrack_queries_finish(&queries);
}

static void query_samples_early(struct connect_sampler *sampler, sample_key key) {
    struct conntrack_queries queries = {
        .socket = sampler->query_socket, .handle = on_early_reply, .context = sampler};
    FOR_EACH(sample, sampler->samples) {
        if (sample->is_pending && sample->key == key &&
            sample->early_query_count < MAX_EARLY_QUERIES) {
            sample->early_query_count++;
            add_query(&queries, sampler, sample);
        }
    }
    conntrack_queries_finish(&queries);
}

/* A full table evicts unanswered entries too, but only a reset counts as a packet of the backend.
 */
static bool is_refused(const struct flow *flow) {
    bool has_counters = flow->client_packet_count > 0;
    return !has_counters || flow->backend_packet_count > 0;
}

static struct sample *find_pending_sample(const struct connect_sampler *sampler, uint32_t id) {
    FOR_EACH(sample, sampler->samples)
        if (sample->id == id && sample->is_pending)
            return sample;
    return nullptr;
}

static void report_refusals(void *context) {
    struct connect_sampler *sampler = context;
    usec now = get_monotonic_time();
    /* In this order, so that the creation of each deleted entry has been read. */
    flow_vector flows = flow_events_read_deletions(&sampler->events);
    add_new_samples(sampler, now);
    sample_key queried_key = 0;
    FOR_EACH(flow, flows) {
        if (!is_refused(flow))
            continue;
        struct sample *sample = find_pending_sample(sampler, flow->id);
        sample_key key = flow_get_sample_key(flow);
        flow_events_exempt_key(&sampler->events, key, now);
        if (!sample)
            continue;
        sample->is_pending = false;
        if (key != queried_key)
            query_samples_early(sampler, key);
        queried_key = key;
        report_result(sampler, sample, flow, CONNECT_REFUSED);
    }
    RELEASE(flows);
}

/* The entry of an answered connect lasts for seconds, even after a reset. So a missing one shows a
 * refusal whose event was dropped or not subscribed to. */
static void remove_finished_samples(struct connect_sampler *sampler) {
    uint32_t kept_count = 0;
    FOR_EACH(sample, sampler->samples) {
        if (sample->is_entry_missing)
            count_connect(sampler, sample, CONNECT_REFUSED);
        if (sample->is_pending)
            sampler->samples.items[kept_count++] = *sample;
        else
            RELEASE(sample->query);
    }
    sampler->samples.count = kept_count;
}

static void run_tick(void *context) {
    struct connect_sampler *sampler = context;
    usec now = get_monotonic_time();
    timer_start_at(&sampler->timer, get_next_multiple(now, TICK));
    query_due_samples(sampler, now);
    remove_finished_samples(sampler);
    add_new_samples(sampler, now);
    flow_events_update_limits(&sampler->events, now);
}

int connect_sampler_open(struct connect_sampler *sampler, struct connect_sampler_hooks hooks,
                         bool reports_refusals, struct error *error) {
    sampler->hooks = hooks;
    sampler->next_start_time = get_monotonic_time();
    if (flow_events_open(&sampler->events, error) < 0 ||
        netlink_open(&sampler->query_socket, error) < 0)
        return -EINVAL;
    struct callback readable = {.function = report_refusals, .context = sampler};
    if (reports_refusals && flow_events_watch_deletions(&sampler->events, readable, error) < 0)
        return -EINVAL;
    timer_open(&sampler->timer, run_tick, sampler);
    timer_start_after(&sampler->timer, 0);
    return 0;
}

void connect_sampler_close(struct connect_sampler *sampler) {
    timer_close(&sampler->timer);
    flow_events_close(&sampler->events);
    netlink_close(&sampler->query_socket);
    FOR_EACH(sample, sampler->samples)
        RELEASE(sample->query);
    RELEASE(sampler->samples);
    clear_replying_frontends(sampler);
}
