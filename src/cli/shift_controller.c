/* Whether a controller runs, according to its Lease. */
#include "cli/shift.h"

#include "controller/agent_survey.h"
#include "controller/election.h"

/* A standby acquires a free Lease within two of its attempts. */
constexpr usec TAKEOVER_TIMEOUT = 5 * SECOND;

/* Returns 0 for a Lease that was never renewed. spec.renewTime is from the holder's clock, so this
 * prefers the time at which the API server recorded the write of that field. */
static usec get_renewal_time(json_object *lease) {
    const char *text = document_get_string(lease, "spec.renewTime");
    FOR_EACH_ITEM(entry, document_get(lease, "metadata.managedFields"))
        if (document_get(entry, "fieldsV1.f:spec.f:renewTime"))
            text = document_get_string(entry, "time");
    usec time;
    return text && timestamp_parse(text, &time) == 0 ? time : 0;
}

static enum controller_presence get_lease_presence(json_object *lease, usec now) {
    usec free_at = get_renewal_time(lease);
    if (!string_is_empty(document_get_string(lease, "spec.holderIdentity"))) {
        free_at += json_object_get_int(document_get(lease, "spec.leaseDurationSeconds")) * SECOND;
        if (now < free_at)
            return PRESENCE_RUNNING;
    }
    return now < free_at + TAKEOVER_TIMEOUT ? PRESENCE_LAPSED : PRESENCE_ABSENT;
}

/* The controller's --namespace is unknown here, so this lists across namespaces. */
static void read_lease(struct shift_session *session) {
    static const char path[] =
        "/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D" LEASE_NAME;
    AUTO_JSON json_object *list = nullptr;
    struct error ignored;
    json_object_put(TAKE(session->controller_lease));
    session->has_read_lease = true;
    session->controller_presence = PRESENCE_UNKNOWN;
    if (session->options.local ||
        !api_succeeded(api_call(&session->api, "GET", path, nullptr, &list, &ignored)))
        return;
    session->controller_presence = PRESENCE_ABSENT;
    FOR_EACH_ITEM(lease, document_get(list, "items")) {
        enum controller_presence presence =
            get_lease_presence(lease, api_get_server_time(&session->api));
        if (presence != PRESENCE_ABSENT)
            session->controller_presence = presence;
        if (presence == PRESENCE_RUNNING) {
            session->controller_lease = json_object_get(lease);
            return;
        }
    }
}

enum controller_presence shift_get_controller_presence(struct shift_session *session) {
    if (!session->has_read_lease)
        read_lease(session);
    return session->controller_presence;
}

const char *shift_get_lease_annotation(struct shift_session *session, const char *key) {
    if (shift_get_controller_presence(session) != PRESENCE_RUNNING)
        return nullptr;
    json_object *annotations = document_get(session->controller_lease, "metadata.annotations");
    const char *author =
        json_object_get_string(json_object_object_get(annotations, SURVEY_AUTHOR_ANNOTATION));
    const char *holder = document_get_string(session->controller_lease, "spec.holderIdentity");
    if (author && !strings_equal(author, holder))
        return nullptr;
    return json_object_get_string(json_object_object_get(annotations, key));
}

usec shift_get_lease_age(const struct shift_session *session) {
    assert(session->controller_presence == PRESENCE_RUNNING);
    usec age = api_get_server_time(&session->api) - get_renewal_time(session->controller_lease);
    return age > 0 ? age : 0;
}

const char *shift_describe_missing_controller(struct shift_session *session) {
    switch (shift_get_controller_presence(session)) {
    case PRESENCE_RUNNING:
        return nullptr;
    case PRESENCE_UNKNOWN:
        return "it is unknown whether a controller is running, because its Lease cannot be listed "
               "(see deploy/rbac.yaml)";
    default:
        return "no controller is running";
    }
}

bool shift_may_trust_status(struct shift_session *session) {
    enum controller_presence presence = shift_get_controller_presence(session);
    return presence == PRESENCE_RUNNING || presence == PRESENCE_UNKNOWN;
}
