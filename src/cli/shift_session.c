#include "cli/shift.h"

#include <stdio.h>

int shift_session_list(struct shift_session *session, unsigned kind_mask, const char *query) {
    if (!query)
        kind_mask &= ~session->listed_kinds;
    int status = listing_fetch(&session->api, session->cluster, kind_mask, query, &session->error);
    if (status == 404 && kind_mask == KIND_BIT(KIND_SHIFT))
        error_set(&session->error,
                  "this cluster has no ZoneShift resource; run kubectl apply -f deploy/crd.yaml");
    if (!api_succeeded(status))
        return EXIT_FAILURE;
    if (!query)
        session->listed_kinds |= kind_mask;
    return EXIT_SUCCESS;
}

int shift_session_write(struct shift_session *session, const char *method, const char *name,
                        json_object *body, json_object **reply) {
    AUTO_FREE char *path = kind_build_path(KIND_SHIFT, name);
    int status = api_call(&session->api, method, path, body, reply, &session->error);
    bool already_deleted = status == 404 && strings_equal(method, "DELETE");
    return api_succeeded(status) || already_deleted ? EXIT_SUCCESS : EXIT_FAILURE;
}

void shift_session_select_active(struct shift_session *session) {
    shifts_release(&session->active_shifts);
    shifts_select_active(session->cluster, (struct clock_reading){.wall = session->now},
                         &(shift_set){}, &session->active_shifts);
}

int shift_session_refresh(struct shift_session *session) {
    session->listed_kinds &= ~KIND_BIT(KIND_SHIFT);
    session->has_read_lease = false;
    int status = shift_session_list(session, KIND_BIT(KIND_SHIFT), nullptr);
    session->now = api_get_server_time(&session->api);
    shift_session_select_active(session);
    return status;
}

int shift_session_add(struct shift_session *session, json_object *object,
                      const struct shift **shift) {
    feed_json(session->cluster, KIND_SHIFT, object, false);
    *shift = cluster_find(session->cluster, KIND_SHIFT,
                          string_or_default(document_get_string(object, "metadata.name"), ""));
    return *shift ? EXIT_SUCCESS
                  : SHIFT_FAIL(session, EXIT_FAILURE, "agents cannot read such a ZoneShift");
}

static void set_done(void *done) {
    *(bool *)done = true;
}

void shift_session_sleep(usec duration) {
    bool done = false;
    struct timer timer;
    timer_open(&timer, set_done, &done);
    timer_start_after(&timer, duration);
    loop_run_until(&done);
    timer_close(&timer);
}

int shift_session_open(struct shift_session *session, const struct arguments *arguments) {
    *session = (struct shift_session){
        .arguments = arguments,
        .operand = arguments->operands.count ? *arguments->operands.items : nullptr,
        .cluster = cluster_new(nullptr)};
    if (flags_assign(arguments, &session->options, &session->error) < 0 ||
        output_parse_format(session->options.output, &session->json, &session->error) < 0)
        return EXIT_USAGE;
    return EXIT_SUCCESS;
}

int shift_session_connect(struct shift_session *session) {
    struct kubeconfig_request request = {.path = session->options.kubeconfig,
                                         .context = session->options.context,
                                         .uses_kubectl_defaults = true};
    session->cluster->keeps_headless = true;
    if (session->options.local)
        api_open_agent(&session->api, session->options.runtime_directory);
    else if (api_open(&session->api, &request, &session->error) < 0)
        return EXIT_FAILURE;
    session->connected = true;
    return shift_session_refresh(session);
}

int shift_session_close(struct shift_session *session, int status) {
    fflush(stdout);
    if (status != EXIT_SUCCESS)
        log_error("%s", session->error.message);
    shifts_release(&session->active_shifts);
    json_object_put(session->controller_lease);
    if (session->connected)
        api_close(&session->api);
    cluster_free(session->cluster);
    flags_release(session->arguments->table, &session->options);
    return status;
}

int shift_session_run(const struct arguments *arguments, shift_step *check, shift_step *action) {
    struct shift_session session;
    int status = shift_session_open(&session, arguments);
    if (status == EXIT_SUCCESS)
        status = shift_parse_durations(&session);
    if (status == EXIT_SUCCESS)
        status = shift_parse_amount(&session);
    if (status == EXIT_SUCCESS && check)
        status = check(&session);
    if (status == EXIT_SUCCESS)
        status = shift_session_connect(&session);
    if (status == EXIT_SUCCESS)
        status = action(&session);
    return shift_session_close(&session, status);
}
