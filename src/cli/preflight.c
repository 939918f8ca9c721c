#include "cli/preflight.h"

#include "manifest/manifests.h"
#include "migration/takeover.h"

constexpr usec REQUEST_TIMEOUT = 10 * SECOND;

void preflight_cancel(struct preflight *preflight) {
    api_cancel(&preflight->request);
    if (preflight->api_is_open)
        api_close(&preflight->api);
    timer_close(&preflight->finish_timer);
    free(preflight->failure);
    *preflight = (struct preflight){.finished = preflight->finished, .context = preflight->context};
}

static void report_result(void *context) {
    struct preflight *preflight = context;
    AUTO_FREE char *failure = TAKE(preflight->failure);
    preflight_cancel(preflight);
    preflight->finished(preflight->context, failure);
}

/* The timer defers the report, because the API client cannot be closed from its own callback. */
static void finish_check(struct preflight *preflight, const char *failure) {
    preflight->failure = failure ? copy_string(failure) : nullptr;
    timer_start_after(&preflight->finish_timer, 0);
}

static void on_list_finished(void *context, const struct api_result *result) {
    struct preflight *preflight = context;
    /* While the running agent cannot reach the server either, a restart loses nothing. */
    if (!result->failure ||
        (preflight->shares_snapshot &&
         agent_get_status(preflight->agent).api_source->reflectors[KIND_SLICE].is_failing)) {
        finish_check(preflight, nullptr);
        return;
    }
    AUTO_FREE char *failure = format_string("cannot list endpointslices: %s", result->failure);
    finish_check(preflight, failure);
}

static void request_list(struct preflight *preflight, const struct config *config) {
    struct agent_status agent = agent_get_status(preflight->agent);
    preflight->shares_snapshot =
        agent.api_source && strings_equal(config->node_name, agent.config->node_name) &&
        strings_equal(config->runtime_directory, agent.config->runtime_directory) &&
        strings_equal(preflight->api.credentials.config.server,
                      agent.api_source->api.credentials.config.server);
    preflight->request = (struct api_request){
        .timeout = REQUEST_TIMEOUT, .finished = on_list_finished, .context = preflight};
    /* Of the two required kinds, fewer roles may list this one. The server answers from its cache,
     * and the selector keeps the reply small. */
    api_start(&preflight->api, &preflight->request,
              "/apis/discovery.k8s.io/v1/endpointslices"
              "?resourceVersion=0&fieldSelector=metadata.name%3Dkubernetes",
              nullptr);
}

static bool holds_port(const struct fixed_port *port, uint16_t number) {
    return listener_is_open(&port->listener) && port->address.port == number;
}

/* With bindAddressHardFail, the agent exits if it cannot listen. */
static int check_ports(const struct config *config, const struct server *server,
                       struct error *error) {
    const struct listen_address *addresses[] = {&config->healthz, &config->metrics};
    if (config->healthz.port && config->healthz.port == config->metrics.port &&
        (address_is_any(&config->healthz.address) || address_is_any(&config->metrics.address) ||
         address_equal(&config->healthz.address, &config->metrics.address)))
        return FAIL(error, "healthzBindAddress and metricsBindAddress both use port %u",
                    config->healthz.port);
    FOR_EACH_IN(entry, addresses, COUNT_OF(addresses)) {
        uint16_t port = (*entry)->port;
        struct listener listener = {};
        int result =
            port ? listener_open(&listener, nullptr, &(*entry)->address, port, false, error) : 0;
        listener_close(&listener);
        bool is_own_port = holds_port(&server->health, port) || holds_port(&server->metrics, port);
        if (result < 0 && !(result == -EADDRINUSE && is_own_port))
            return -EINVAL;
    }
    return 0;
}

static int open_source(struct preflight *preflight, const struct config *config,
                       struct error *error) {
    if (config->manifests)
        return manifests_check_directory(config->manifests, error);
    struct kubeconfig_request request = {.path = config->kubeconfig, .master = config->master};
    int result = api_open(&preflight->api, &request, error);
    preflight->api_is_open = result == 0;
    /* The process keeps waiting, now for the new credential files. */
    return result == -ENOENT && config->wait_for_credentials && !preflight->agent ? 0 : result;
}

void preflight_start(struct preflight *preflight, const struct config *config,
                     const struct server *server) {
    preflight_cancel(preflight);
    preflight->agent = server->agent;
    timer_open(&preflight->finish_timer, report_result, preflight);
    struct error error;
    int result = config->bind_hard_fail ? check_ports(config, server, &error) : 0;
    if (result >= 0 && server->agent)
        result = kube_proxy_check_stopped(&error);
    if (result >= 0)
        result = open_source(preflight, config, &error);
    if (result < 0)
        finish_check(preflight, error.message);
    else if (preflight->api_is_open && server->agent &&
             agent_get_status(server->agent).has_committed)
        request_list(preflight, config);
    else
        finish_check(preflight, nullptr);
}
