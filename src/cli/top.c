/* top: this node's Services by connections and bytes. */
#include "cli/commands.h"

#include "cli/output.h"
#include "kube/api.h"
#include "server/top_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

constexpr usec FIRST_REPORT_POLL_PERIOD = 100 * MILLISECOND;
constexpr usec FIRST_REPORT_TIMEOUT = MINUTE;

struct options {
    char *runtime_directory, *output, *sort_column;
    int64_t row_limit;
};

static const struct flag top_flags[] = {
    {.name = "sort",
     .type = FLAG_STRING,
     .offset = offsetof(struct options, sort_column),
     .operand = "COLUMN",
     .help = "service, new, open, bytes or cross-zone",
     .default_value = "cross-zone"},
    {.name = "limit",
     .type = FLAG_INTEGER,
     .offset = offsetof(struct options, row_limit),
     .operand = "N",
     .help = "the number of Services to show; 0 shows all",
     .default_value = "20",
     .letter = 'n',
     .maximum = INT32_MAX},
    RUNTIME_DIRECTORY_FLAG(struct options),
    OUTPUT_FLAG(struct options),
};

/* The units are decimal, as on a cloud provider's bill. */
static void add_byte_cell(struct text_table *table, double byte_count) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    size_t unit_index = 0;
    for (; byte_count >= 999.5 && unit_index + 1 < COUNT_OF(units); unit_index++)
        byte_count /= 1000;
    text_table_add(table, "%.*f %s", unit_index > 0 && byte_count < 99.95 ? 1 : 0, byte_count,
                   units[unit_index]);
}

static void add_row(struct text_table *table, const char *name, json_object *row) {
    double connection_rate = document_get_decimal(row, "newConnectionsPerSecond");
    text_table_add(table, "%s", name);
    text_table_add(table, "%.*f", connection_rate < 99.95 ? 1 : 0, connection_rate);
    text_table_add(table, "%" PRId64, document_get_number(row, "openConnections"));
    add_byte_cell(table, document_get_decimal(row, "bytesPerSecond"));
    add_byte_cell(table, document_get_decimal(row, "crossZoneBytesPerSecond"));
}

static void print_warnings(json_object *report) {
    int64_t sampling_interval = document_get_number(report, "samplingInterval");
    int64_t unaccounted_count = document_get_number(report, "unaccountedConnections");
    if (string_is_empty(document_get_string(report, "zone")))
        print_coloured(COLOUR_YELLOW, "This node has no zone, so no traffic counts as cross-zone.");
    if (!document_get_bool(report, "hasAccounting"))
        print_coloured(COLOUR_RED, "Bytes are not counted; set net.netfilter.nf_conntrack_acct=1.");
    else if (unaccounted_count)
        print_coloured(COLOUR_YELLOW,
                       "Open connections whose bytes are not counted, as they began while "
                       "nf_conntrack_acct was off: %" PRId64 ".",
                       unaccounted_count);
    if (!document_get_bool(report, "hasEvents"))
        print_coloured(COLOUR_RED,
                       "Short connections are missed; set net.netfilter.nf_conntrack_events=1.");
    if (document_get_bool(report, "hasLostEvents"))
        print_coloured(COLOUR_YELLOW, "Conntrack events were lost, so these rates are too low.");
    if (sampling_interval > 1)
        print_coloured(COLOUR_YELLOW,
                       "Rates are estimated from large transfers and 1 in %" PRId64
                       " other connections.",
                       sampling_interval);
}

static void print_report(json_object *report) {
    size_t service_count = (size_t)document_get_number(report, "serviceCount");
    json_object *services = document_get(report, "services");
    print_line("Node %s, zone %s: %zu of %zu %s seen, rates over %.1f s until %.0f s ago.",
               document_get_string(report, "node"),
               string_or_default(document_get_string(report, "zone"), "(none)"),
               document_get_length(services), service_count,
               select_plural(service_count, "Service", "Services"),
               document_get_decimal(report, "intervalSeconds"),
               document_get_decimal(report, "ageSeconds"));
    print_warnings(report);
    putchar('\n');
    struct text_table table = text_table_new("SERVICE,NEW/S,OPEN,BYTES/S,CROSS-ZONE/S");
    FOR_EACH_ITEM(service, services)
        add_row(&table, document_get_string(service, "service"), service);
    add_row(&table, "(all)", document_get(report, "total"));
    text_table_print(&table);
}

/* Waits until the agent has its first rates. Returns NULL after a failure. */
static json_object *fetch_report(struct api *agent, const char *path, struct error *error) {
    usec deadline = get_monotonic_time() + FIRST_REPORT_TIMEOUT;
    while (get_monotonic_time() < deadline) {
        AUTO_JSON json_object *report = nullptr;
        if (!api_succeeded(api_call(agent, "GET", path, nullptr, &report, error)))
            return nullptr;
        if (document_get(report, "services"))
            return TAKE(report);
        usleep(FIRST_REPORT_POLL_PERIOD);
    }
    error_set(error, "the agent has not completed two conntrack dumps within %s; see its log",
              duration_to_string(FIRST_REPORT_TIMEOUT).text);
    return nullptr;
}

enum display_mode { DISPLAY_JSON, DISPLAY_ONCE, DISPLAY_LIVE };

static int show_report(struct api *agent, const char *path, enum display_mode mode) {
    struct error error;
    AUTO_JSON json_object *report = fetch_report(agent, path, &error);
    if (mode == DISPLAY_LIVE && report)
        clear_terminal();
    if (!report)
        return report_command_failure(EXIT_FAILURE, &error);
    if (mode == DISPLAY_JSON)
        print_json(report);
    else
        print_report(report);
    return EXIT_SUCCESS;
}

static int show_reports(const struct options *options, bool json) {
    enum display_mode mode = isatty(STDOUT_FILENO) ? DISPLAY_LIVE : DISPLAY_ONCE;
    if (json)
        mode = DISPLAY_JSON;
    AUTO_FREE char *path =
        format_string(TOP_PATH "%s?limit=%" PRId64, options->sort_column, options->row_limit);
    struct api agent;
    api_open_agent(&agent, options->runtime_directory);
    int status = show_report(&agent, path, mode);
    /* The live display continues across a restart of the agent. */
    while (mode == DISPLAY_LIVE && status == EXIT_SUCCESS) {
        if (fflush(stdout) != 0 || ferror(stdout))
            break;
        sleep(1);
        show_report(&agent, path, mode);
    }
    api_close(&agent);
    return status;
}

static int run_top(const struct arguments *arguments) {
    struct options options = {};
    struct error error;
    struct top_order order;
    bool json = false;
    int status;
    if (flags_assign(arguments, &options, &error) < 0 ||
        output_parse_format(options.output, &json, &error) < 0 ||
        top_parse_column(options.sort_column, &order, &error) < 0)
        status = report_command_failure(EXIT_USAGE, &error);
    else
        status = show_reports(&options, json);
    flags_release(arguments->table, &options);
    return status;
}

const struct command top_command = {
    .name = "top",
    .summary = "Show this node's Services by connections and cross-zone bytes",
    .example = "zoneproxy top --sort new --limit 10",
    .flags = &(const struct flag_table)FLAG_TABLE(top_flags),
    .run = run_top,
};
