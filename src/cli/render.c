/* The agent's own code programs a network namespace that exists only for this process, and nft's
 * library lists the result. So what is printed cannot differ from what an agent would install. */
#include "cli/commands.h"

#include "agent/node_settings.h"
#include "manifest/manifests.h"
#include "routing/router.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>

static const struct flag flags[] = {
    {.name = "filename",
     .type = FLAG_LIST,
     .offset = NO_EFFECT,
     .operand = "FILES",
     .help = "files or directories of manifests; - is standard input",
     .letter = 'f'},
    {.name = "shift",
     .type = FLAG_LIST,
     .offset = NO_EFFECT,
     .operand = "ZONE",
     .help = "as if this zone were shifted"},
};

static int add_shifts(struct cluster *cluster, const char *list, struct error *error) {
    AUTO(strings_release) string_vector requested_zones = {};
    AUTO(strings_release) string_vector zones = {};
    strings_split(&requested_zones, list);
    cluster_list_zones_and_nodes(cluster, &zones, nullptr);
    AUTO_FREE char *zone_list = strings_join(&zones, ", ");
    FOR_EACH(zone, requested_zones) {
        if (!strings_contain(&zones, *zone))
            return FAIL(error, "no Node or endpoint is in zone \"%s\"; the zones are: %s", *zone,
                        string_or_default(zone_list, "none"));
        AUTO_FREE char *name = format_string(LOCAL_SHIFT_PREFIX "%s", *zone);
        struct shift shift = {
            .zone = zone_acquire(cluster, *zone), .expires = NEVER, .drain = NEVER};
        cluster_put_shift(cluster, name, &shift);
    }
    return 0;
}

/* Loaded only here, because the agent has no use for it. */
static int list_ruleset(struct error *error) {
    void *library = dlopen("libnftables.so.1", RTLD_NOW);
    if (!library)
        return FAIL(error, "render needs nft's library; install the package libnftables1");
    void *(*open_context)(uint32_t flags) = dlsym(library, "nft_ctx_new");
    int (*run_command_string)(void *context, const char *command) =
        dlsym(library, "nft_run_cmd_from_buffer");
    void (*close_context)(void *context) = dlsym(library, "nft_ctx_free");
    void *context = check_allocation(open_context(0));
    int result = run_command_string(context, "list ruleset");
    close_context(context);
    return result ? FAIL(error, "nft's library could not list the ruleset") : 0;
}

static int install_and_list(const struct config *config, struct cluster *cluster,
                            size_t *refused_count, struct error *error) {
    if (unshare(CLONE_NEWNET) < 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
        return FAIL(error, "render needs a network namespace of its own (%s); run it as root",
                    strerror(errno));
    AUTO(shifts_release) shift_set shifts = {};
    AUTO(router_release) struct router router = {};
    AUTO(dataplane_close) struct dataplane dataplane = {};
    if (dataplane_open(&dataplane, error) < 0)
        return -EINVAL;
    shifts_select_active(cluster, (struct clock_reading){.wall = get_wall_time()}, &(shift_set){},
                         &shifts);
    struct routing_inputs inputs = {
        .cluster = cluster, .health = &(struct health){}, .shifts = &shifts, .self = cluster->self};
    node_settings_apply(config, &inputs, &dataplane);
    AUTO(plan_update_release)
    struct plan_update plans = router_compute_plans(&router, &inputs, &cluster->pending_changes);
    FOR_EACH(refusal, plans.refusals)
        log_error("Service %s is not served: %s", refusal->service->object.key, refusal->reason);
    *refused_count = plans.refusals.count;
    struct dataplane_delta delta = dataplane_diff(&dataplane, &plans);
    struct commit_result result;
    if (dataplane_commit(&dataplane, &delta, &result, error) < 0)
        return -EINVAL;
    return list_ruleset(error);
}

static int run_render(const struct arguments *arguments) {
    AUTO(config_release) struct config config = {};
    AUTO(strings_release) string_vector paths = {};
    struct error error;
    strings_split(&paths, arguments_get_value(arguments, "filename"));
    FOR_EACH(operand, arguments->operands)
        PUSH(paths, copy_string(*operand));
    int result = config_load(arguments, false, &config, &error);
    if (result == 0 && !paths.count)
        result = FAIL(&error, "name the manifests with -f FILES");
    if (result < 0)
        return report_command_failure(EXIT_USAGE, &error);
    config.from_files = true;

    struct cluster *cluster = cluster_new(config.node_name);
    struct manifests manifests;
    size_t refused_count = 0;
    int status = EXIT_SUCCESS;
    if (manifests_read_once(&manifests, cluster, &paths, &error) < 0 ||
        add_shifts(cluster, arguments_get_value(arguments, "shift"), &error) < 0 ||
        install_and_list(&config, cluster, &refused_count, &error) < 0)
        status = report_command_failure(EXIT_FAILURE, &error);
    else if (manifests.store.error_count || refused_count)
        status = EXIT_FAILURE;
    manifests_close(&manifests);
    cluster_free(cluster);
    return status;
}

const struct command render_command = {
    .name = "render",
    .operands = "-f FILES",
    .operand_limit = SIZE_MAX,
    .summary = "Print the ruleset that manifests would give, changing nothing",
    .example =
        "kubectl get services,endpointslices -A -o yaml | zoneproxy render -f - --shift us-east-1b",
    .flags = &(const struct flag_table)FLAG_TABLE(flags),
    .run = run_render,
    .takes_agent_flags = true};
