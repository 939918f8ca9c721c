#include "cli/commands.h"

#include "check/diagnosis.h"
#include "cli/output.h"

#include <unistd.h>

#define INSTALLED_CONFIG "/etc/zoneproxy/config.yaml"

static const struct flag flags[] = {{.name = "output",
                                     .type = FLAG_STRING,
                                     .offset = NO_EFFECT,
                                     .operand = "FORMAT",
                                     .help = "table or json",
                                     .default_value = "table",
                                     .letter = 'o'}};

static enum colour get_result_colour(const char *result) {
    if (strings_equal(result, "ok"))
        return COLOUR_DEFAULT;
    return strings_equal(result, "problem") ? COLOUR_RED : COLOUR_YELLOW;
}

static int print_report(json_object *report, bool json) {
    bool has_problem = false;
    FOR_EACH_ITEM(finding, document_get(report, "checks")) {
        const char *result = document_get_string(finding, "result");
        if (strings_equal(result, "problem"))
            has_problem = true;
        if (!json)
            print_coloured(get_result_colour(result), "%-8s %-13s %s", result,
                           document_get_string(finding, "topic"),
                           document_get_string(finding, "text"));
    }
    if (json)
        print_json(report);
    return has_problem ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Without a flag that selects a source, the installed unit's config file is checked. */
static void default_to_installed_config(const struct arguments *arguments) {
    static const char *const sources[] = {"config", "kubeconfig", "master", "manifests"};
    FOR_EACH_IN(source, sources, COUNT_OF(sources))
        if (arguments_get_value(arguments, *source))
            return;
    if (access(INSTALLED_CONFIG, F_OK) < 0)
        return;
    for (size_t i = 0; i < agent_flags.count; i++)
        if (strings_equal(agent_flags.flags[i].name, "config"))
            arguments->values[i] = copy_string(INSTALLED_CONFIG);
}

static int run_check(const struct arguments *arguments) {
    AUTO(config_release) struct config config = {};
    struct error error;
    bool json;
    default_to_installed_config(arguments);
    if (output_parse_format(string_or_default(arguments_get_value(arguments, "output"), "table"),
                            &json, &error) < 0 ||
        config_load(arguments, false, &config, &error) < 0)
        return report_command_failure(EXIT_USAGE, &error);
    AUTO_JSON json_object *report = check_allocation(json_object_new_object());
    FOR_EACH(notice, config.notices)
        add_finding(report, "settings", FINDING_WARNING, "%s", *notice);
    diagnose_host(report, &config);
    if (!config.manifests)
        diagnose_cluster(report, &config);
    return print_report(report, json);
}

const struct command check_command = {
    .name = "check",
    .summary = "Report what would keep an agent from working here, and how to fix it",
    .example = "zoneproxy check --config " INSTALLED_CONFIG,
    .flags = &(const struct flag_table)FLAG_TABLE(flags),
    .run = run_check,
    .takes_agent_flags = true,
};
