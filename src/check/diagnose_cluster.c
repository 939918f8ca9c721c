#include "check/diagnosis.h"

#include "health/detector.h"
#include "health/prober.h"

#include <unistd.h>

constexpr int PEER_LIMIT = 200;
constexpr int PROBE_ROUNDS = 3;
constexpr int DISPLAYED_NAME_LIMIT = 10;

static const struct permission {
    const char *group, *resource, *verbs;
    enum severity severity_if_missing;
} permissions[] = {
    {.group = "",
     .resource = "services",
     .verbs = "list,watch",
     .severity_if_missing = FINDING_PROBLEM},
    {.group = "discovery.k8s.io",
     .resource = "endpointslices",
     .verbs = "list,watch",
     .severity_if_missing = FINDING_PROBLEM},
    {.group = "",
     .resource = "nodes",
     .verbs = "get,list,watch",
     .severity_if_missing = FINDING_PROBLEM},
    {.group = "networking.k8s.io",
     .resource = "servicecidrs",
     .verbs = "list,watch",
     .severity_if_missing = FINDING_WARNING},
    {.group = "zoneproxy.io",
     .resource = "zoneshifts",
     .verbs = "list,watch",
     .severity_if_missing = FINDING_PROBLEM},
    {.group = "", .resource = "events", .verbs = "create", .severity_if_missing = FINDING_WARNING},
};

/* Returns 1 if the verb is allowed, 0 if not, and a negative errno if the request fails. */
static int is_allowed(struct api *api, const struct permission *permission, const char *verb,
                      struct error *error) {
    AUTO_JSON json_object *review = check_allocation(json_object_new_object());
    AUTO_JSON json_object *reply = nullptr;
    document_set_string(review, "spec.resourceAttributes.group", permission->group);
    document_set_string(review, "spec.resourceAttributes.resource", permission->resource);
    document_set_string(review, "spec.resourceAttributes.verb", verb);
    if (strings_equal(verb, "create"))
        document_set_string(review, "spec.resourceAttributes.namespace", "default");
    if (!api_succeeded(api_call(api, "POST",
                                "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review,
                                &reply, error)))
        return -EIO;
    return document_get_bool(reply, "status.allowed");
}

static int check_permissions(json_object *report, struct api *api, struct error *error) {
    AUTO(strings_release) string_vector missing = {};
    enum severity max_severity = FINDING_OK;
    FOR_EACH_IN(permission, permissions, COUNT_OF(permissions)) {
        AUTO(strings_release) string_vector verbs = {};
        strings_split(&verbs, permission->verbs);
        FOR_EACH(verb, verbs) {
            int allowed = is_allowed(api, permission, *verb, error);
            if (allowed < 0)
                return allowed;
            if (allowed)
                continue;
            PUSH(missing, format_string("%s %s", *verb, permission->resource));
            if (permission->severity_if_missing > max_severity)
                max_severity = permission->severity_if_missing;
        }
    }
    AUTO_FREE char *list = strings_join(&missing, ", ");
    add_finding(report, "credentials", FINDING_OK, "%s accepts them",
                api->credentials.config.server);
    if (max_severity != FINDING_OK)
        add_finding(report, "rights", max_severity,
                    "this user may not %s; bind it to the role in deploy/rbac.yaml", list);
    else
        add_finding(report, "rights", FINDING_OK,
                    "this user has all permissions that an agent needs");
    return 0;
}

static void check_shift_resource(json_object *report, struct api *api) {
    struct error error;
    if (api_succeeded(api_call(api, "GET", "/apis/" SHIFT_API_VERSION, nullptr, nullptr, &error)))
        add_finding(report, "ZoneShift", FINDING_OK, "the resource is installed");
    else
        add_finding(report, "ZoneShift", FINDING_WARNING,
                    "no shift can be started; run kubectl apply -f deploy/crd.yaml");
}

static void check_own_node(json_object *report, const struct node *self) {
    const char *name = self->object.key;
    if (!self->has_info)
        add_finding(report, "node", FINDING_PROBLEM,
                    "no Node is named %s; join the cluster, or set --hostname-override", name);
    else if (!self->info.zone)
        add_finding(report, "node", FINDING_WARNING,
                    "zone shifts would miss this node; run kubectl label node %s " ZONE_LABEL
                    "=ZONE",
                    name);
    else
        add_finding(report, "node", FINDING_OK, "%s is in zone %s", name, self->info.zone->name);
}

/* Removes the nodes that answer. */
static void run_probe_round(const struct node **nodes, size_t *count, uint16_t port) {
    int probe_fds[PEER_LIMIT];
    for (size_t i = 0; i < *count; i++)
        probe_fds[i] = probe_send(nodes[i]->info.addresses.items, port);
    usec deadline = get_monotonic_time() + MAX_PROBE_RTT;
    while (*count && get_monotonic_time() < deadline) {
        usleep(20 * MILLISECOND);
        size_t unanswered_count = 0;
        for (size_t i = 0; i < *count; i++) {
            if (probe_is_answered(probe_fds[i])) {
                close(probe_fds[i]);
            } else {
                nodes[unanswered_count] = nodes[i];
                probe_fds[unanswered_count] = probe_fds[i];
                unanswered_count++;
            }
        }
        *count = unanswered_count;
    }
    for (size_t i = 0; i < *count; i++)
        close(probe_fds[i]);
}

static void check_peers(json_object *report, const struct cluster *cluster, uint16_t port) {
    const struct node *nodes[PEER_LIMIT];
    size_t probed_count = 0;
    FOR_EACH_OBJECT(node, node, cluster, KIND_NODE)
        if (node != cluster->self && node->info.addresses.count && probed_count < PEER_LIMIT)
            nodes[probed_count++] = node;
    size_t unanswered_count = probed_count;
    for (int round = 0; round < PROBE_ROUNDS; round++)
        run_probe_round(nodes, &unanswered_count, port);
    AUTO(strings_release) string_vector names = {};
    for (size_t i = 0; i < unanswered_count; i++)
        PUSH(names, copy_string(nodes[i]->object.key));
    AUTO_FREE char *abbreviated = strings_abbreviate(&names, DISPLAYED_NAME_LIMIT);
    if (unanswered_count)
        add_finding(report, "peers", FINDING_WARNING,
                    "no answer on TCP port %u from %s, so their failure would not be detected; "
                    "open that port between nodes, or set --probe-port",
                    port, abbreviated);
    else if (probed_count == 1)
        add_finding(report, "peers", FINDING_OK, "the only other node that was probed answered");
    else
        add_finding(report, "peers", FINDING_OK, "all %zu other nodes that were probed answered",
                    probed_count);
}

void diagnose_cluster(json_object *report, const struct config *config) {
    struct api api;
    struct error error;
    struct kubeconfig_request request = {.path = config->kubeconfig, .master = config->master};
    if (api_open(&api, &request, &error) < 0) {
        add_finding(report, "credentials", FINDING_PROBLEM, "%s", error.message);
        return;
    }
    struct cluster *cluster = cluster_new(config->node_name);
    if (check_permissions(report, &api, &error) < 0) {
        add_finding(report, "credentials", FINDING_PROBLEM, "%s", error.message);
    } else {
        check_shift_resource(report, &api);
        if (api_succeeded(listing_fetch(&api, cluster, KIND_BIT(KIND_NODE), nullptr, &error))) {
            check_own_node(report, cluster->self);
            if (config->probe.enabled)
                check_peers(report, cluster, (uint16_t)config->probe.port);
        }
    }
    cluster_free(cluster);
    api_close(&api);
}
