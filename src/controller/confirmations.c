#include "controller/confirmations.h"

#include <sys/param.h>

struct unconfirmed_node {
    const char *name;
    const char *reason;
};

static const char *const failure_reasons[] = {
    [POLL_PENDING] = "not asked yet",
    [POLL_NO_ADDRESS] = "no address",
    [POLL_NO_ANSWER] = "no answer",
    [POLL_REPLY_TOO_LARGE] = "reply too large",
    [POLL_WRONG_NODE] = "another node answers",
    [POLL_NOT_ZONEPROXY] = "not zoneproxy",
    [POLL_BESIDE_KUBE_PROXY] = "kube-proxy also runs",
    [POLL_AGENT] = "not applied",
};

static int compare_node_names(const void *a, const void *b) {
    return strcmp(((const struct unconfirmed_node *)a)->name,
                  ((const struct unconfirmed_node *)b)->name);
}

static enum poll_result get_poll_result(const struct node *node,
                                        const struct agent_report *report) {
    if (!node->info.addresses.count)
        return POLL_NO_ADDRESS;
    return report ? report->result : POLL_PENDING;
}

static void count_confirmed_node(struct confirmations *confirmations,
                                 const struct agent_report *report, const char *identity) {
    int64_t connection_count = agent_report_get_connections(report, identity);
    confirmations->confirmed_count++;
    if (connection_count < 0 || report->precedes_marks)
        confirmations->uncounted_count++;
    confirmations->connection_count += MAX(connection_count, 0);
}

/* A silent node is never taken for another proxy: it may have the rules of an agent that has
 * failed, and those follow neither the shift nor the EndpointSlices. */
static void count_unconfirmed_node(struct confirmations *confirmations, const struct shift *shift,
                                   const struct node *node, enum poll_result result) {
    bool is_silent = result == POLL_NO_ANSWER || result == POLL_NO_ADDRESS;
    bool is_shifted = !shift_is_partial(shift) && shift_covers(shift, node, node->info.zone);
    if (is_silent && (!node->info.is_ready || is_shifted))
        confirmations->exempt_count++;
    else if (poll_result_is_other_proxy(result))
        confirmations->other_proxy_count++;
    else
        confirmations->pending_count++;
    if (result == POLL_PENDING)
        confirmations->unpolled_count++;
}

struct confirmations confirmations_collect(const struct controller_model *model,
                                           const struct active_shift *active) {
    struct confirmations confirmations = {};
    VECTOR(struct unconfirmed_node) unconfirmed = {};
    FOR_EACH_OBJECT(node, node, model->cluster, KIND_NODE) {
        if (!node->is_listed)
            continue;
        const struct agent_report *report;
        HASH_FIND_STR(model->agent_reports, node->object.key, report);
        enum poll_result result = get_poll_result(node, report);
        confirmations.total_count++;
        if (result == POLL_AGENT && strings_contain(&report->applied_shifts, active->identity)) {
            count_confirmed_node(&confirmations, report, active->identity);
        } else {
            count_unconfirmed_node(&confirmations, active->shift, node, result);
            const char *reason = failure_reasons[result];
            if (result == POLL_AGENT && shift_is_partial(active->shift) &&
                agent_report_is_outdated(report)) {
                confirmations.outdated_count++;
                reason = "agent too old";
            }
            PUSH(unconfirmed,
                 (struct unconfirmed_node){.name = node->object.key, .reason = reason});
        }
    }
    SORT(unconfirmed, compare_node_names);
    FOR_EACH_IN(node, unconfirmed.items, MIN(unconfirmed.count, UNCONFIRMED_NAME_LIMIT))
        PUSH(confirmations.unconfirmed, format_string("%s (%s)", node->name, node->reason));
    RELEASE(unconfirmed);
    return confirmations;
}

bool confirmations_have_all_connections(const struct confirmations *confirmations) {
    return confirmations->confirmed_count > 0 && !confirmations->uncounted_count &&
           !confirmations->pending_count && !confirmations->other_proxy_count;
}

void confirmations_release(struct confirmations *confirmations) {
    strings_release(&confirmations->unconfirmed);
}
