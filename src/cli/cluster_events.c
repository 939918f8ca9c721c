/* `events --cluster`: which objects are read for the timeline. The API server filters each list, so
 * unrelated Events are never transferred. */
#include "cli/cluster_drains.h"
#include "cli/cluster_queries.h"
#include "cli/event_sources.h"
#include "cli/health_output.h"
#include "cli/inspect_output.h"
#include "cli/parallel_lists.h"

#include <sys/param.h>

/* The API server's default for --event-ttl. */
constexpr usec DEFAULT_EVENT_TTL = HOUR;
constexpr size_t POD_LIST_LIMIT = 50;

static const struct kind_info event_kind = {.name = "Event",
                                            .api_version = "v1",
                                            .plural = "events",
                                            .type = &k8s__event__descriptor,
                                            .namespaced = true,
                                            .page_size = 2000};
static const struct kind_info node_kind = {
    .name = "Node", .api_version = "v1", .plural = "nodes", .type = &k8s__node_history__descriptor};
static const struct kind_info pod_kind = {.name = "Pod",
                                          .api_version = "v1",
                                          .plural = "pods",
                                          .type = &k8s__pod_history__descriptor,
                                          .namespaced = true};

/* Omits the Events of every start of a kubelet or of the controller manager. */
static const char node_event_selector[] =
    "metadata.namespace=default,involvedObject.kind=Node,source!=" SOURCE_ZONEPROXY
    ",reason!=RegisteredNode,reason!=Starting,reason!=NodeAllocatableEnforced"
    ",reason!=NodeHasSufficientMemory,reason!=NodeHasSufficientPID,reason!=NodeHasNoDiskPressure";

static void read_events_and_nodes(struct cluster_session *session, struct incident *incident) {
    struct list_request requests[] = {
        {.info = &event_kind,
         .field_selector = "source=" SOURCE_ZONEPROXY,
         .subject = "zoneproxy's Events",
         .visit = incident_add_event,
         .context = incident},
        {.info = &event_kind,
         .field_selector = node_event_selector,
         .subject = "the Events of Nodes",
         .visit = incident_add_event,
         .context = incident},
        {.info = &event_kind,
         .field_selector = "reason=TaintManagerEviction",
         .subject = "evictions by taints",
         .visit = incident_add_event,
         .context = incident},
        {.info = &node_kind,
         .subject = "the conditions and taints of Nodes",
         .visit = incident_add_node,
         .context = incident},
    };
    parallel_lists_fetch(session, requests, COUNT_OF(requests));
}

static int compare_by_recency(const void *a, const void *b) {
    const struct disrupted_node *left = a, *right = b;
    return left->time != right->time ? COMPARE(right->time, left->time)
                                     : strcmp(left->name, right->name);
}

/* The API server indexes Pods by node, whereas a list of all could have hundreds of megabytes. */
static void read_evictions(struct cluster_session *session, struct incident *incident) {
    if (!incident->affected_nodes.count)
        return;
    strings_sort(&incident->affected_nodes);
    SORT(incident->disrupted_nodes, compare_by_recency);
    VECTOR(struct list_request) requests = {};
    PUSH(requests, (struct list_request){.info = &event_kind,
                                         .field_selector = "reason=Killing,involvedObject.kind=Pod",
                                         .subject = "the containers that kubelets have stopped",
                                         .visit = incident_add_kubelet_event,
                                         .context = incident});
    AUTO(strings_release) string_vector selectors = {};
    size_t node_count = incident->disrupted_nodes.count;
    FOR_EACH_IN(node, incident->disrupted_nodes.items, MIN(node_count, POD_LIST_LIMIT)) {
        PUSH(selectors, format_string("spec.nodeName=%s", node->name));
        PUSH(requests, (struct list_request){.info = &pod_kind,
                                             .field_selector = selectors.items[selectors.count - 1],
                                             .subject = "evictions through the Eviction API",
                                             .visit = incident_add_pod,
                                             .context = incident});
    }
    parallel_lists_fetch(session, requests.items, requests.count);
    RELEASE(requests);
    if (node_count > POD_LIST_LIMIT)
        cluster_session_add_unknown(session,
                                    "evictions through the Eviction API on %zu further nodes",
                                    node_count - POD_LIST_LIMIT);
}

/* The controller posts Events for shifts too, but it is optional. */
static void add_shift(struct timeline *timeline, const struct shift *shift, usec now) {
    AUTO_FREE char *target = shift_target_to_string(shift);
    AUTO_FREE char *amount = shift_amount_to_string(shift->amount);
    AUTO_FREE char *message = format_string(
        "%s shift of %s, now %s until %s%s%s", shift_type_to_string(shift->type), target, amount,
        timestamp_to_string(shift->expires).text, string_is_empty(shift->comment) ? "" : ": ",
        string_or_default(shift->comment, ""));
    struct timeline_step step = {.time = shift->created == INT64_MAX ? 0 : shift->created * SECOND,
                                 .stage = STAGE_SHIFT,
                                 .source = SOURCE_ZONEPROXY,
                                 .kind = kinds[KIND_SHIFT].name,
                                 .name = shift->object.key,
                                 .reason = "Created",
                                 .message = message};
    timeline_add(timeline, &step);
    if (shift->expires > now)
        return;
    step.time = MAX(step.time, shift->expires / SECOND * SECOND);
    step.stage = STAGE_REACTION;
    step.reason = "Expired";
    step.message = target;
    timeline_add(timeline, &step);
}

static void add_caveats(struct cluster_session *session, struct incident *incident, usec since) {
    strings_sort(&incident->undated_cordons);
    AUTO_FREE char *names = strings_abbreviate(&incident->undated_cordons, DISPLAYED_ITEM_LIMIT);
    if (incident->undated_cordons.count)
        cluster_session_add_unknown(session, "when these nodes were cordoned: %s", names);
    if (since > DEFAULT_EVENT_TTL)
        cluster_session_add_unknown(
            session, "Events that the API server has deleted, by default after one hour");
}

static json_object *collect_events(struct cluster_session *session) {
    usec now = session->shifts.now;
    usec since = session->inspection->since ? session->inspection->since : DEFAULT_EVENT_TTL;
    /* A step without a time has the time 0. */
    usec start_time = MAX((now - since) / SECOND * SECOND, SECOND);
    AUTO(incident_release) struct incident incident = {.timeline.start_time = start_time};
    FOR_EACH_OBJECT(shift, shift, session->shifts.cluster, KIND_SHIFT)
        add_shift(&incident.timeline, shift, now);
    cluster_drains_add_steps(session, &incident.timeline);
    read_events_and_nodes(session, &incident);
    read_evictions(session, &incident);
    add_caveats(session, &incident, since);
    json_object *result = check_allocation(json_object_new_object());
    document_set_string(result, "since", timestamp_to_string(start_time).text);
    document_set(result, "events", timeline_finish(&incident.timeline));
    return result;
}

static void print_timeline(struct cluster_session *session, json_object *result) {
    if (document_get_length(document_get(result, "events")))
        print_events(result);
    else
        print_line("No events found since %s.", document_get_string(result, "since"));
}

int show_cluster_events(struct inspect_options *inspection) {
    return cluster_session_run(
        inspection, (struct cluster_query){.collect = collect_events, .print = print_timeline});
}
