#include "health/flow_progress.h"

/* Small, because there may be one for each conntrack entry. */
struct flow_baseline {
    uint32_t id;
    uint16_t client_port; /* IDs are hashes, so they collide in a large table */
    uint16_t side : 1;
    uint16_t has_unacknowledged_data : 1;
    uint16_t has_sent_data : 1;    /* that is unacknowledged */
    uint16_t timeout_seconds : 13; /* modulo its range */
    uint32_t received_count;       /* the same */
};

static struct flow_baseline make_baseline(const struct flow *flow, enum flow_side side) {
    bool is_backend = side == SIDE_BACKEND;
    return (struct flow_baseline){
        .id = flow->id,
        .client_port = flow->client_port,
        .side = is_backend,
        .has_unacknowledged_data = is_backend ? flow->has_unacknowledged_client_data
                                              : flow->has_unacknowledged_backend_data,
        .has_sent_data = is_backend ? flow->has_unacknowledged_backend_data
                                    : flow->has_unacknowledged_client_data,
        .timeout_seconds = flow->timeout_seconds & 0x1fff,
        .received_count =
            (uint32_t)(is_backend ? flow->backend_packet_count : flow->client_packet_count)};
}

static int compare_baselines(const void *a, const void *b) {
    const struct flow_baseline *left = a, *right = b;
    if (left->id != right->id)
        return COMPARE(left->id, right->id);
    if (left->client_port != right->client_port)
        return COMPARE(left->client_port, right->client_port);
    return COMPARE(left->side, right->side);
}

void flow_baselines_add(flow_baselines *baselines, const struct flow *flow, enum flow_side side) {
    if (flow->is_answered)
        PUSH(*baselines, make_baseline(flow, side));
}

void flow_baselines_sort(flow_baselines *baselines) {
    SORT(*baselines, compare_baselines);
}

enum flow_progress flow_get_progress(const flow_baselines *baselines, const struct flow *flow,
                                     enum flow_side side) {
    /* The entries that reset a connection are created as answered and closed. */
    if (!flow->is_answered || (flow->is_closed && !flow->is_assured))
        return FLOW_SILENT;
    struct flow_baseline after = make_baseline(flow, side);
    const struct flow_baseline *before = SEARCH(*baselines, &after, compare_baselines);
    /* An entry that was created or answered between the reads. */
    if (!before)
        return FLOW_RECEIVED;
    if (after.received_count != before->received_count ||
        (!before->has_sent_data && after.has_sent_data) ||
        (before->has_unacknowledged_data && !after.has_unacknowledged_data))
        return FLOW_RECEIVED;
    if (side != SIDE_BACKEND || !flow->is_established || !before->has_unacknowledged_data)
        return FLOW_SILENT;
    /* Without counters, only a falling timeout shows that no packet has passed. */
    bool has_counters = flow->client_packet_count > 0;
    return has_counters || after.timeout_seconds < before->timeout_seconds ? FLOW_STALLED
                                                                           : FLOW_SILENT;
}
