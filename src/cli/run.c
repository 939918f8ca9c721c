/* The agent as a process: signals, and a restart when its config file changes. */
#include "cli/commands.h"

#include "base/file.h"
#include "cli/preflight.h"
#include "migration/takeover.h"
#include "server/server.h"
#include "sysctl/sysctl.h"
#include "version.h"

#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

constexpr usec CONFIG_POLL_PERIOD = SECOND;
constexpr usec RELOAD_RETRY_LIMIT = 30 * SECOND;
constexpr int EXIT_RESTART = 256; /* no exit status */

struct run {
    const struct arguments *arguments;
    struct config config;
    struct server server;
    struct agent *agent;
    char *status; /* as last sent to systemd */
    struct timer config_timer;
    struct file_stamp loaded_config_stamp, polled_config_stamp;

    /* A reload that has been requested and not yet applied. */
    struct preflight preflight;
    struct timer retry_timer;
    struct backoff retry_backoff;
    bool reload_forced; /* by SIGHUP, so it applies even if the settings are equal */
    struct log_filter failure_filter;
};

static int load_config(const struct arguments *arguments, struct config *config,
                       struct error *error) {
    return config_load(arguments, is_invoked_as("kube-proxy"), config, error);
}

/* A failed reload is retried, because its cause may lie outside the config file. */
static void finish_reload(void *context, const char *failure) {
    struct run *run = context;
    if (!failure) {
        log_info("starting again to apply the settings");
        sd_notify(false, "RELOADING=1");
        loop_quit(EXIT_RESTART);
        return;
    }
    log_once(&run->failure_filter, LOG_ERR, "%s; the current settings stay active", failure);
    timer_start_after(&run->retry_timer,
                      backoff_next(&run->retry_backoff, RELOAD_RETRY_LIMIT, get_monotonic_time()));
}

/* A restart applies every setting, and drops no packet. */
static void attempt_reload(struct run *run) {
    AUTO(config_release) struct config reloaded = {};
    struct error error;
    preflight_cancel(&run->preflight);
    timer_stop(&run->retry_timer);
    if (load_config(run->arguments, &reloaded, &error) < 0)
        finish_reload(run, error.message);
    else if (run->reload_forced || !json_object_equal(reloaded.effective, run->config.effective))
        preflight_start(&run->preflight, &reloaded, &run->server);
}

static void retry_reload(void *context) {
    struct run *run = context;
    struct file_stamp stamp = file_get_stamp(string_or_default(run->config.file, ""));
    /* Otherwise the file may be partly written, and poll_config() will request the next reload. */
    if (file_stamp_equal(&stamp, &run->loaded_config_stamp))
        attempt_reload(run);
}

static void request_reload(struct run *run, bool forced) {
    run->loaded_config_stamp = file_get_stamp(string_or_default(run->config.file, ""));
    run->reload_forced |= forced;
    log_filter_reset(&run->failure_filter);
    run->retry_backoff = (struct backoff){};
    attempt_reload(run);
}

/* Reloads once the stamp is unchanged for CONFIG_POLL_PERIOD, to skip a partly written file. */
static void poll_config(void *context) {
    struct run *run = context;
    struct file_stamp stamp = file_get_stamp(run->config.file);
    if (file_stamp_equal(&stamp, &run->polled_config_stamp) &&
        !file_stamp_equal(&stamp, &run->loaded_config_stamp))
        request_reload(run, false);
    run->polled_config_stamp = stamp;
    timer_start_after(&run->config_timer, CONFIG_POLL_PERIOD);
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *signal, void *run) {
    if (signal->ssi_signo == SIGHUP) {
        request_reload(run, true);
        return 0;
    }
    log_info("stopping; the rules stay in place");
    loop_quit(EXIT_SUCCESS);
    return 0;
}

static void notify_systemd(struct run *run) {
    struct agent_status agent = agent_get_status(run->agent);
    if (!agent.has_committed)
        return;
    struct routing_stats stats = router_get_stats(agent.router);
    char *status =
        format_string("%s %lld Service %s; shifts: %u, fallbacks: %lld",
                      agent.is_in_sync ? "Serving" : "The kernel refuses changes to",
                      (long long)stats.ports, select_plural((size_t)stats.ports, "port", "ports"),
                      agent.shifts->count, (long long)stats.fallback_ports);
    if (!strings_equal(status, run->status))
        sd_notifyf(false, "READY=1\nSTATUS=%s", status);
    replace_string(&run->status, status);
}

/* Returns false if a signal or a new config file ends the wait. */
static bool wait_for_credentials(struct run *run) {
    struct kubeconfig_request request = {.path = run->config.kubeconfig,
                                         .master = run->config.master};
    struct error error;
    struct log_filter filter = {};
    while (run->config.wait_for_credentials && !run->config.manifests && !loop_is_quitting()) {
        struct api api;
        int result = api_open(&api, &request, &error);
        if (result == 0)
            api_close(&api);
        if (result != -ENOENT)
            break;
        log_once(&filter, LOG_INFO, "waiting for credentials: %s", error.message);
        sd_notify(false, "STATUS=Waiting for credentials");
        loop_check(sd_event_run(loop_get_default(), SECOND));
    }
    return !loop_is_quitting();
}

static void on_synced(void *context, const struct cluster_changes *changes) {
    struct run *run = context;
    health_checks_update(&run->server.checks, changes);
    notify_systemd(run);
}

static int serve_requests(struct run *run) {
    const struct config *config = &run->config;
    struct error error;
    if (server_open(&run->server, run->agent, &error) < 0)
        return report_command_failure(EXIT_FAILURE, &error);
    const struct api_source *api_source = agent_get_status(run->agent).api_source;
    log_info("zoneproxy " VERSION " on node %s, following %s", config->node_name,
             api_source ? api_source->api.credentials.config.server : config->manifests);
    FOR_EACH(notice, config->notices)
        log_warning("%s", *notice);
    process_limits_apply(config);
    sd_notify(false, "STATUS=Waiting for the first sync");
    return loop_run();
}

static int run_agent_loop(struct run *run) {
    struct error error;
    int status;
    run->agent =
        agent_new(&run->config, (struct sync_listener){.function = on_synced, .context = run});
    if (agent_start(run->agent, &error) < 0) {
        status = report_command_failure(EXIT_FAILURE, &error);
    } else {
        status = serve_requests(run);
        server_close(&run->server);
    }
    agent_free(TAKE(run->agent), status == EXIT_RESTART ? AGENT_RESTARTS : AGENT_STOPS);
    return status;
}

static int run_service(struct run *run) {
    const struct config *config = &run->config;
    set_up_service_loop(on_signal, run);
    log_configure(strings_equal(config->logging_format, "json") ? LOG_STYLE_JSON : LOG_STYLE_TEXT,
                  config->verbosity >= 4);
    run->preflight = (struct preflight){.finished = finish_reload, .context = run};
    timer_open(&run->retry_timer, retry_reload, run);
    timer_open(&run->config_timer, poll_config, run);
    if (config->file)
        poll_config(run);
    int status = wait_for_credentials(run) ? run_agent_loop(run) : loop_run();
    preflight_cancel(&run->preflight);
    timer_close(&run->retry_timer);
    timer_close(&run->config_timer);
    free(run->status);
    return status;
}

static int write_config(const struct config *config) {
    int options =
        JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    if (json_object_to_file_ext(config->write_config_to, config->effective, options) == 0)
        return EXIT_SUCCESS;
    log_error("cannot write %s: %s", config->write_config_to, strerror(errno));
    return EXIT_FAILURE;
}

static int run_agent(const struct arguments *arguments) {
    struct run run = {.arguments = arguments};
    struct error error;
    run.loaded_config_stamp =
        file_get_stamp(string_or_default(arguments_get_value(arguments, "config"), ""));
    int status = EXIT_SUCCESS;
    if (load_config(arguments, &run.config, &error) < 0)
        status = report_command_failure(EXIT_USAGE, &error);
    else if (run.config.write_config_to)
        status = write_config(&run.config);
    else if (run.config.cleanup)
        status = clean_up_node();
    else if (run.config.init_only)
        status = sysctls_initialize(&run.config) ? EXIT_SUCCESS : EXIT_FAILURE;
    else
        status = run_service(&run);
    config_release(&run.config);
    if (status != EXIT_RESTART)
        return status;
    /* By its own name rather than /proc/self/exe, so that the process keeps that name. */
    execvp(program_arguments[0], program_arguments);
    log_error("cannot start %s again: %s", program_arguments[0], strerror(errno));
    return EXIT_FAILURE;
}

const struct command run_command = {
    .name = "run",
    .summary = "Serve this node's Service traffic",
    .example = "zoneproxy run --kubeconfig /etc/zoneproxy/kubeconfig --cluster-cidr 10.244.0.0/16",
    .flags = &agent_flags,
    .run = run_agent,
};
