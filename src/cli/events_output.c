#include "cli/inspect_output.h"

#include "cli/output.h"

/* A longer run of events with one reason is cut to this length. The JSON output has them all. */
constexpr size_t DISPLAYED_RUN_LIMIT = 10;

/* An agent's events have no reason, so each is a run of its own. */
static size_t find_run_end(json_object *events, size_t start) {
    const char *reason = document_get_string(json_object_array_get_idx(events, start), "reason");
    size_t end = start + 1;
    while (reason && end < document_get_length(events) &&
           strings_equal(document_get_string(json_object_array_get_idx(events, end), "reason"),
                         reason))
        end++;
    return end;
}

static void add_row(struct text_table *table, json_object *event, const char *text) {
    text_table_add(table, "%s", document_get_string(event, "time"));
    text_table_add(table, "%s", document_get_string(event, "topic"));
    text_table_add(table, "%s", text);
}

static void add_run(struct text_table *table, json_object *events, size_t start, size_t end) {
    for (size_t index = start; index < end && index < start + DISPLAYED_RUN_LIMIT; index++) {
        json_object *event = json_object_array_get_idx(events, index);
        add_row(table, event, document_get_string(event, "text"));
    }
    if (end - start <= DISPLAYED_RUN_LIMIT)
        return;
    json_object *last = json_object_array_get_idx(events, end - 1);
    AUTO_FREE char *text =
        format_string("and %zu more %s up to this time; -o json has them all",
                      end - start - DISPLAYED_RUN_LIMIT, document_get_string(last, "reason"));
    add_row(table, last, text);
}

void print_events(json_object *reply) {
    json_object *events = document_get(reply, "events");
    struct text_table table = text_table_new("TIME,TOPIC,EVENT");
    for (size_t start = 0, end; start < document_get_length(events); start = end) {
        end = find_run_end(events, start);
        add_run(&table, events, start, end);
    }
    text_table_print(&table);
}
