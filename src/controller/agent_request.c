#include "controller/agent_request.h"

constexpr usec REQUEST_TIMEOUT = 2 * SECOND;
constexpr size_t REPLY_LIMIT = 256 << 10;
constexpr uint32_t MAX_CONNECT_REPORT_COUNT = 64;

void agent_request_send(struct http_client *http, struct transfer *transfer,
                        const struct node *node, struct agent_query query) {
    assert(node_can_be_polled(node));
    AUTO_FREE char *url = format_string(
        "http://%s%s", address_port_to_string(&node->info.addresses.items[0], query.port).text,
        query.path);
    transfer->body_limit = REPLY_LIMIT;
    transfer_prepare(transfer, "GET", url, nullptr, query.timeout);
    curl_easy_setopt(transfer->handle, CURLOPT_PROXY, "");
    curl_easy_setopt(transfer->handle, CURLOPT_FORBID_REUSE, 1L);
    transfer_start(http, transfer);
}

void agent_request_start(struct http_client *http, struct transfer *transfer,
                         const struct node *node, uint16_t port) {
    agent_request_send(
        http, transfer, node,
        (struct agent_query){.port = port, .path = "/shifts", .timeout = REQUEST_TIMEOUT});
}

void agent_report_clear(struct agent_report *report) {
    strings_release(&report->applied_shifts);
    json_object_put(TAKE(report->connections));
    FOR_EACH(entry, report->connects)
        free(entry->shift_name);
    RELEASE(report->connects);
}

static void decode_connects(struct agent_report *report, json_object *list) {
    FOR_EACH_ITEM(item, list) {
        const char *shift_name = document_get_string(item, "shift");
        if (shift_name && report->connects.count < MAX_CONNECT_REPORT_COUNT)
            PUSH(report->connects,
                 (struct reported_connects){.shift_name = copy_string(shift_name),
                                            .connects = shift_connects_from_json(item)});
    }
}

void agent_report_update(struct agent_report *report, const struct transfer *transfer,
                         CURLcode code) {
    agent_report_clear(report);
    if (code != CURLE_OK) {
        report->result = code == CURLE_WRITE_ERROR ? POLL_REPLY_TOO_LARGE : POLL_NO_ANSWER;
        return;
    }
    AUTO_JSON json_object *reply = nullptr;
    if (http_status_is_success(transfer->status))
        reply = json_parse_mapping(transfer->body.items, transfer->body.count);
    if (!reply) {
        report->result = POLL_NOT_ZONEPROXY;
    } else if (!strings_equal(document_get_string(reply, "node"), report->node_name)) {
        report->result = POLL_WRONG_NODE;
    } else if (document_get_bool(reply, "kubeProxy")) {
        report->result = POLL_BESIDE_KUBE_PROXY;
    } else {
        report->result = POLL_AGENT;
        FOR_EACH_ITEM(identity, document_get(reply, "applied"))
            if (json_object_is_type(identity, json_type_string))
                PUSH(report->applied_shifts, copy_string(json_object_get_string(identity)));
        report->connections = json_object_get(document_get(reply, "connections"));
        decode_connects(report, document_get(reply, "connects"));
    }
}
