#include "outage/report_poller.h"

#include "base/document.h"
#include "outage/agent_reports.h"

constexpr size_t MAX_CONCURRENT_REQUESTS = 128;
constexpr usec REQUEST_TIMEOUT = SECOND;
constexpr size_t REPLY_LIMIT = 256 << 10;

struct report_request {
    struct report_poller *poller;
    char *node_name;
    struct transfer transfer;
    struct report_request *prev, *next;
};

static void remove_request(struct report_poller *poller, struct report_request *request) {
    DL_DELETE(poller->requests, request);
    poller->request_count--;
    transfer_release(&request->transfer);
    free(request->node_name);
    free(request);
}

static void record_reply(const struct report_request *request) {
    const byte_vector *body = &request->transfer.body;
    AUTO_JSON json_object *reply = json_parse_mapping(body->items, body->count);
    /* Otherwise one agent could count twice, through a Node whose address it has inherited. */
    if (!reply || !strings_equal(document_get_string(reply, "node"), request->node_name))
        return;
    const char *degraded_zone = document_get_string(reply, "degradedZone");
    struct agent_outages outages = {
        .zone = string_or_default(degraded_zone, document_get_string(reply, "unreachableZone")),
        .is_degraded = !string_is_empty(degraded_zone)};
    document_to_strings(document_get(reply, "unreachableNodes"), &outages.nodes);
    agent_reports_record(request->poller->observations, request->node_name, &outages,
                         get_monotonic_time());
    strings_release(&outages.nodes);
}

static void on_reply(void *context, CURLcode code, const char *failure) {
    struct report_request *request = context;
    if (!failure && http_status_is_success(request->transfer.status))
        record_reply(request);
    remove_request(request->poller, request);
}

static void start_request(struct report_poller *poller, const struct observed_node *node) {
    AUTO_FREE char *url = format_string("http://%s/outages",
                                        address_port_to_string(&node->address, poller->port).text);
    struct report_request *request = NEW(struct report_request);
    *request = (struct report_request){
        .poller = poller,
        .node_name = copy_string(node->target.name),
        .transfer = {.finished = on_reply, .context = request, .body_limit = REPLY_LIMIT}};
    transfer_prepare(&request->transfer, "GET", url, nullptr, REQUEST_TIMEOUT);
    curl_easy_setopt(request->transfer.handle, CURLOPT_PROXY, "");
    curl_easy_setopt(request->transfer.handle, CURLOPT_FORBID_REUSE, 1L);
    DL_APPEND(poller->requests, request);
    poller->request_count++;
    transfer_start(&poller->http, &request->transfer);
}

void report_poller_send_due(struct report_poller *poller, usec now) {
    observed_node_vector nodes = {};
    poll_schedule_select(&poller->schedule, poller->observations, now,
                         MAX_CONCURRENT_REQUESTS - poller->request_count, &nodes);
    FOR_EACH(node, nodes)
        start_request(poller, *node);
    RELEASE(nodes);
}

void report_poller_open(struct report_poller *poller, struct observations *observations,
                        uint16_t port) {
    *poller = (struct report_poller){.observations = observations, .port = port};
    http_open(&poller->http);
}

void report_poller_close(struct report_poller *poller) {
    while (poller->requests)
        remove_request(poller, poller->requests);
    http_close(&poller->http);
}
