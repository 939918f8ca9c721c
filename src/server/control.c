#include "server/control.h"

#include "base/event_log.h"
#include "manifest/local_shifts.h"
#include "server/explain.h"
#include "server/reply.h"
#include "server/status.h"
#include "server/top_report.h"

#include <sys/stat.h>

constexpr size_t BODY_LIMIT = 4 << 20;
#define SHIFTS_PATH "/apis/" SHIFT_API_VERSION "/zoneshifts"

static json_object *describe_events() {
    json_object *body = check_allocation(json_object_new_object());
    document_set(body, "events", json_object_new_array());
    const struct event_log_entry *entry;
    for (size_t index = 0; (entry = event_log_get_entry(index)); index++) {
        json_object *event = document_append(body, "events");
        document_set_string(event, "time", precise_timestamp_to_string(entry->time).text);
        document_set_string(event, "topic", entry->topic);
        document_set_string(event, "text", entry->text);
    }
    return body;
}

/* What `shift start --local` checks its target against. */
static json_object *describe_zones_and_nodes(const struct cluster *cluster) {
    AUTO(strings_release) string_vector zones = {};
    AUTO(strings_release) string_vector nodes = {};
    cluster_list_zones_and_nodes(cluster, &zones, &nodes);
    json_object *body = check_allocation(json_object_new_object());
    document_set(body, "zones", document_from_strings(&zones));
    document_set(body, "nodes", document_from_strings(&nodes));
    return body;
}

static json_object *list_shifts(const struct local_shifts *local) {
    json_object *list = check_allocation(json_object_new_object());
    document_set_string(list, "metadata.resourceVersion", "1");
    document_set(list, "items", json_object_get(local->shifts));
    return list;
}

static json_object *create_shift(struct local_shifts *local, json_object *object,
                                 struct error *error) {
    AUTO_FREE char *name = format_string(
        "%s%05x", string_or_default(document_get_string(object, "metadata.generateName"), ""),
        (unsigned)get_random_below(1 << 20));
    document_set(object, "metadata", json_object_new_object());
    document_set_string(object, "metadata.name", name);
    document_set_string(object, "metadata.creationTimestamp",
                        timestamp_to_string(get_wall_time()).text);
    return local_shifts_put(local, name, object, error) < 0 ? nullptr : json_object_get(object);
}

/* Without a `patch`, it deletes the shift. */
static json_object *change_shift(struct local_shifts *local, const char *name, json_object *patch,
                                 struct error *error) {
    AUTO_JSON json_object *object = nullptr;
    json_object *changes = document_get(patch, "spec");
    if (json_object_deep_copy(local_shifts_find(local, name), &object, nullptr) < 0) {
        error_set(error, "no local shift is named \"%s\"", name);
        return nullptr;
    }
    if (json_object_is_type(changes, json_type_object) &&
        json_object_is_type(document_get(object, "spec"), json_type_object)) {
        json_object_object_foreach(changes, key, value)
            json_object_object_add(document_get(object, "spec"), key, json_object_get(value));
    }
    return local_shifts_put(local, name, patch ? object : nullptr, error) < 0 ? nullptr
                                                                              : TAKE(object);
}

static json_object *handle_shift_request(struct local_shifts *local,
                                         const struct http_request *request, struct error *error) {
    const char *rest = request->path + strlen(SHIFTS_PATH);
    AUTO_JSON json_object *body = json_parse_mapping(request->body->items, request->body->count);
    if (!*rest && strings_equal(request->method, "GET"))
        return list_shifts(local);
    if (!*rest && body && strings_equal(request->method, "POST"))
        return create_shift(local, body, error);
    if (*rest == '/' && strings_equal(request->method, body ? "PATCH" : "DELETE"))
        return change_shift(local, rest + 1, body, error);
    return nullptr;
}

static json_object *route_request(struct control *control, const struct http_request *request,
                                  struct error *error) {
    struct agent *agent = control->agent;
    error_set(error, "the agent does not know this request; it may be of another release");
    /* `top` polls, and shows no rules. A sync for each poll would bypass the commit pacer. */
    bool is_top_request = strncmp(request->path, TOP_PATH, strlen(TOP_PATH)) == 0;
    if (!is_top_request)
        agent_catch_up(agent);
    struct agent_status status = agent_get_status(agent);
    if (strings_equal(request->path, "/status"))
        return describe_status(&status, &control->rates);
    if (strings_equal(request->path, "/explain"))
        return describe_service(&status, agent_get_api(agent), &control->headless_lookup,
                                string_or_default(request->argument, ""), error);
    if (is_top_request)
        return describe_top_services(&status, agent_get_traffic_meter(agent), request, error);
    if (strings_equal(request->path, "/events"))
        return describe_events();
    if (strings_equal(request->path, "/places"))
        return describe_zones_and_nodes(status.cluster);
    if (strncmp(request->path, SHIFTS_PATH, strlen(SHIFTS_PATH)) != 0)
        return nullptr;
    json_object *reply = handle_shift_request(agent_get_local_shifts(agent), request, error);
    agent_catch_up(agent);
    return reply;
}

void control_handle_request(void *context, const struct http_request *request,
                            struct http_reply *reply) {
    struct control *control = context;
    struct error error;
    AUTO_JSON json_object *body = route_request(control, request, &error);
    bool is_served = body;
    if (!is_served) {
        body = check_allocation(json_object_new_object());
        document_set_string(body, "message", error.message);
    }
    reply_set_json(reply, is_served ? 200 : 400, body);
    /* A handler cannot wait for the API server, so the client repeats its request. */
    if (!is_served && strings_equal(request->path, "/explain") &&
        control->headless_lookup.state != LOOKUP_IDLE) {
        reply->status = 503;
        reply->header = "Retry-After";
        reply->header_value = 1;
    }
}

static void read_counters(void *context) {
    struct control *control = context;
    connection_rates_sample(&control->rates, agent_get_status(control->agent).dataplane);
    timer_start_after(&control->timer, SECOND);
}

void control_open(struct control *control, struct agent *agent) {
    const char *directory = agent_get_status(agent).config->runtime_directory;
    AUTO_FREE char *path = format_string("%s/" CONTROL_SOCKET, directory);
    struct error error;
    control->agent = agent;
    control->http = (struct http_server){
        .handle = control_handle_request, .context = control, .body_limit = BODY_LIMIT};
    mkdir(directory, 0700);
    if (listener_open_unix(&control->listener, &control->http, path, &error) < 0) {
        log_warning("status, top, explain, events and --local will not work: %s", error.message);
        return;
    }
    timer_open(&control->timer, read_counters, control);
    timer_start_after(&control->timer, 100 * MILLISECOND);
}

void control_close(struct control *control) {
    headless_lookup_reset(&control->headless_lookup);
    listener_close(&control->listener);
    http_server_close(&control->http);
    timer_close(&control->timer);
}
