#include "cli/cluster_session.h"

void cluster_session_add_unknown(struct cluster_session *session, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PUSH(session->unknowns, vformat_string(format, arguments));
    va_end(arguments);
}

static void on_nodes_listed(void *context, const struct api_result *result) {
    struct shift_session *shifts = context;
    if (result->failure)
        error_set(&shifts->error, "%s", result->failure);
    else
        shifts->listed_kinds |= KIND_BIT(KIND_NODE);
}

/* A list of 5,000 Nodes has tens of megabytes, so --watch fetches it only once. */
static void start_node_reflector(struct cluster_session *session) {
    struct reflector *reflector = &session->node_reflector;
    *reflector = (struct reflector){.listing = {.api = &session->shifts.api,
                                                .cluster = session->shifts.cluster,
                                                .kind = KIND_NODE},
                                    .is_quiet = true,
                                    .list_finished = on_nodes_listed,
                                    .context = &session->shifts};
    reflector_start(reflector);
    while (!reflector->has_synced && !reflector->is_failing)
        loop_check(sd_event_run(loop_get_default(), UINT64_MAX));
}

bool cluster_session_read_nodes(struct cluster_session *session) {
    struct shift_session *shifts = &session->shifts;
    if (!session->inspection->style.watches)
        shift_session_list(shifts, KIND_BIT(KIND_NODE), nullptr);
    else if (session->node_reflector.state == REFLECTOR_STOPPED)
        start_node_reflector(session);
    bool is_listed = shifts->listed_kinds & KIND_BIT(KIND_NODE);
    if (!is_listed)
        cluster_session_add_unknown(session, "the readiness of Nodes: %s", shifts->error.message);
    else if (session->node_reflector.is_failing)
        cluster_session_add_unknown(session, "recent changes of Nodes, because their watch fails");
    return is_listed;
}

/* Fails unless the server has answered. A missing resource or right leaves the other sources. */
static int read_shifts(struct cluster_session *session, struct error *error) {
    struct shift_session *shifts = &session->shifts;
    int status = listing_fetch(&shifts->api, shifts->cluster, KIND_BIT(KIND_SHIFT), nullptr, error);
    if (status == 0 || status == 401)
        return -EINVAL;
    shifts->listed_kinds &= ~KIND_BIT(KIND_SHIFT);
    if (api_succeeded(status) || status == 404)
        shifts->listed_kinds |= KIND_BIT(KIND_SHIFT);
    else
        cluster_session_add_unknown(session, "the ZoneShifts: %s", error->message);
    if (!api_succeeded(status))
        FOR_EACH_OBJECT(shift, shift, shifts->cluster, KIND_SHIFT)
            cluster_remove(shifts->cluster, KIND_SHIFT, shift->object.key);
    shifts->has_read_lease = false;
    shifts->now = api_get_server_time(&shifts->api);
    shift_session_select_active(shifts);
    return 0;
}

static json_object *fetch_result(void *context, struct error *error) {
    struct cluster_session *session = context;
    strings_release(&session->unknowns);
    cluster_discard_changes(session->shifts.cluster);
    if (read_shifts(session, error) < 0)
        return nullptr;
    json_object *result = session->query.collect(session);
    if (result)
        document_set(result, "unknown", document_from_strings(&session->unknowns));
    else
        *error = session->shifts.error;
    return result;
}

static void print_result(void *context, json_object *result) {
    struct cluster_session *session = context;
    session->query.print(session, result);
    FOR_EACH(unknown, session->unknowns)
        print_coloured(COLOUR_YELLOW, "Unknown: %s", *unknown);
}

int cluster_session_run(const struct inspect_options *inspection, struct cluster_query query) {
    struct cluster_session session = {.inspection = inspection, .query = query};
    struct shift_session *shifts = &session.shifts;
    struct kubeconfig_request request = {.path = inspection->options.kubeconfig,
                                         .context = inspection->options.context,
                                         .uses_kubectl_defaults = true};
    if (api_open(&shifts->api, &request, &shifts->error) < 0)
        return report_command_failure(EXIT_FAILURE, &shifts->error);
    shifts->cluster = cluster_new(inspection->node_name);
    struct view view = {.fetch = fetch_result, .print = print_result, .context = &session};
    int status = view_show(&view, inspection->style);

    reflector_stop(&session.node_reflector);
    strings_release(&session.unknowns);
    shifts_release(&shifts->active_shifts);
    json_object_put(shifts->controller_lease);
    api_close(&shifts->api);
    cluster_free(shifts->cluster);
    return status;
}
