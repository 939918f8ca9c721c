/* How `shift extend` and `shift cancel` treat the ZoneShifts of a pool drain. */
#include "cli/shift.h"

#include "pool/pool_drain.h"

/* The shift of the whole pool, in the drain that owns `shift`. Or NULL. */
static const struct shift *find_pool_shift(const struct shift_session *session,
                                           const struct shift *shift) {
    const char *drain_name = shift_get_pool_drain_name(shift);
    if (!drain_name)
        return nullptr;
    AUTO_FREE char *name = pool_drain_build_shift_name(drain_name);
    const struct shift *pool_shift = cluster_find(session->cluster, KIND_SHIFT, name);
    return pool_shift && shift_get_pool_drain_name(pool_shift) ? pool_shift : nullptr;
}

const struct shift *shift_find_pool_shift(const struct shift_session *session,
                                          const struct shift *batch_shift) {
    const struct shift *pool_shift = find_pool_shift(session, batch_shift);
    return pool_shift == batch_shift ? nullptr : pool_shift;
}

int shift_report_pool_drain_owner(struct shift_session *session, const struct shift *shift) {
    const char *drain_name = shift_get_pool_drain_name(shift);
    return SHIFT_FAIL(session, EXIT_FAILURE,
                      "%s belongs to the pool drain %s, whose controller would undo this; use "
                      "zoneproxy pool pause, resume or rollback %s",
                      shift->object.key, drain_name, drain_name);
}

/* The controller pauses by itself only if the agents had confirmed the shift. Otherwise it would
 * create it again. */
void shift_pause_pool_drain(struct shift_session *session, const struct shift *cancelled) {
    if (find_pool_shift(session, cancelled) != cancelled)
        return;
    const char *name = shift_get_pool_drain_name(cancelled);
    AUTO_FREE char *path = kind_info_build_path(&pool_drain_kind, name);
    AUTO_JSON json_object *patch = check_allocation(json_object_new_object());
    document_set_string(patch, "spec.action", pool_action_names[POOL_PAUSE]);
    struct error error;
    int status = api_call(&session->api, "PATCH", path, patch, nullptr, &error);
    bool has_ended = status == 404 || status == 422; /* deleted or rolled back */
    if (!api_succeeded(status) && !has_ended)
        log_warning("cannot pause the pool drain %s: %s", name, error.message);
    if (api_succeeded(status) && !session->json)
        print_line("The traffic returns, and the pool drain %s pauses with its nodes cordoned. "
                   "Next: zoneproxy pool resume %s, or zoneproxy pool rollback %s",
                   name, name, name);
    if (shift_has_flag(session, "rebalance"))
        log_warning("%s follows the --rebalance of its pool drain", cancelled->object.key);
}
