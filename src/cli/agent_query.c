#include "cli/agent_query.h"

#include "cli/inspect_output.h"

struct local_query {
    struct api api;
    const char *path;
    usec since;
    void (*print)(json_object *reply);
};

static void remove_events_before(json_object *reply, usec start_time) {
    json_object *kept = check_allocation(json_object_new_array());
    FOR_EACH_ITEM(event, document_get(reply, "events")) {
        usec time;
        const char *text = string_or_default(document_get_string(event, "time"), "");
        if (timestamp_parse(text, &time) == 0 && time >= start_time)
            json_object_array_add(kept, json_object_get(event));
    }
    document_set(reply, "events", kept);
}

static json_object *fetch_reply(void *context, struct error *error) {
    struct local_query *query = context;
    json_object *reply = nullptr;
    api_call(&query->api, "GET", query->path, nullptr, &reply, error);
    if (reply && query->since)
        remove_events_before(reply, get_wall_time() - query->since);
    return reply;
}

static void print_reply(void *query, json_object *reply) {
    ((struct local_query *)query)->print(reply);
}

static int query_agent(const struct inspect_options *inspection, const char *path,
                       void (*print)(json_object *)) {
    struct local_query query = {.path = path, .since = inspection->since, .print = print};
    api_open_agent(&query.api, inspection->options.runtime_directory);
    struct view view = {.fetch = fetch_reply, .print = print_reply, .context = &query};
    int status = view_show(&view, inspection->style);
    api_close(&query.api);
    return status;
}

int show_agent_status(struct inspect_options *inspection) {
    return query_agent(inspection, "/status", print_node_status);
}

int show_agent_explanation(struct inspect_options *inspection) {
    AUTO_FREE char *escaped = url_escape(inspection->target);
    AUTO_FREE char *path = format_string("/explain?of=%s", escaped);
    return query_agent(inspection, path, print_explanation);
}

int show_agent_events(struct inspect_options *inspection) {
    return query_agent(inspection, "/events", print_events);
}
