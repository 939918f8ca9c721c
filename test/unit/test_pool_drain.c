/* NodePoolDrains on seeded random clusters, with lagging watches, lost writes, a controller that is
 * killed, and an operator who interferes. Usage: test_pool_drain [RUN_COUNT [FIRST_SEED]] */
#include "simulated_api.h"
#include "support.h"

#include <stdio.h>
#include <sys/param.h>

constexpr usec TICK = 500 * MILLISECOND;
constexpr unsigned TICK_LIMIT = 4000;
constexpr unsigned APPLICATION_COUNT = 4;
constexpr unsigned BLUE_COUNT = 4;

enum budget_case { NO_BUDGET, ONE_UNAVAILABLE, ALL_AVAILABLE, BUDGET_CASE_COUNT };
enum ending { ENDS_DRAINED, ENDS_ROLLED_BACK, ENDS_DELETED, ENDING_COUNT };

struct application {
    char name[8];
    int replicas;
    enum budget_case budget;
};

struct scenario {
    struct simulated_api api; /* first, for admit_eviction() */
    struct application applications[APPLICATION_COUNT];
    char host_name[32]; /* the controller runs in one of the first Pods */
    unsigned pod_serial, eviction_count;
    usec quiet_since; /* the last time that something has returned the traffic */
};

static unsigned run_count = 120, first_seed = 1, seed;

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %u: %s", seed, #condition);                                             \
    } while (0)

static const char *get_name(json_object *object) {
    return document_get_string(object, "metadata.name");
}

static bool is_terminating(json_object *pod) {
    return document_get(pod, "metadata.deletionTimestamp") != nullptr;
}

static bool is_ready(json_object *pod) {
    return document_get(pod, "status.conditions") && !is_terminating(pod);
}

static bool belongs_to(json_object *pod, const struct application *application) {
    return strings_equal(document_get_string(pod, "metadata.labels.app"), application->name);
}

static bool is_cordoned(const struct simulated_api *api, const char *node_name) {
    return document_get_bool(simulated_get(api, STORED_NODES, node_name), "spec.unschedulable");
}

static int get_replicas(const struct simulated_api *api, const struct application *application) {
    return (int)document_get_number(simulated_get(api, STORED_DEPLOYMENTS, application->name),
                                    "spec.replicas");
}

static int count_ready_pods(const struct simulated_api *api,
                            const struct application *application) {
    int count = 0;
    FOR_EACH_STORED(pod, api, STORED_PODS)
        if (belongs_to(pod, application) && is_ready(pod))
            count++;
    return count;
}

static int get_required_count(const struct simulated_api *api,
                              const struct application *application) {
    return application->budget == ALL_AVAILABLE ? application->replicas
                                                : get_replicas(api, application) - 1;
}

static bool has_full_pool_shift(const struct simulated_api *api) {
    FOR_EACH_STORED(shift, api, STORED_SHIFTS)
        if (document_get(shift, "spec.nodeSelector") && !document_get(shift, "spec.percent"))
            return true;
    return false;
}

static bool admit_eviction(struct simulated_api *api, json_object *pod) {
    struct scenario *scenario = (struct scenario *)api;
    if (is_terminating(pod))
        return true;
    if (api->now > scenario->quiet_since + MAX_WATCH_DELAY + TICK) {
        CHECK(is_cordoned(api, document_get_string(pod, "spec.nodeName")));
        CHECK(has_full_pool_shift(api));
    }
    if (strings_equal(get_name(pod), api->host_name))
        FOR_EACH_ENTRY(pool_drain, drain, &api->drains)
            FOR_EACH(surge, drain->status.surges)
                CHECK(!surge->end_time || api->now >= surge->end_time + SECOND);
    FOR_EACH_IN(application, scenario->applications, APPLICATION_COUNT) {
        if (!belongs_to(pod, application) || !is_ready(pod))
            continue;
        int remaining_count = count_ready_pods(api, application) - 1;
        if (application->budget != NO_BUDGET &&
            remaining_count < get_required_count(api, application))
            return false;
        CHECK(remaining_count >= 1);
        CHECK(remaining_count >= application->replicas - MAX(application->replicas / 4, 1));
    }
    scenario->eviction_count++;
    return true;
}

/* Node N has the Pod address 10.0.0.N, which is always an endpoint. */
static void add_node(struct scenario *scenario, unsigned number, const char *labels) {
    AUTO_FREE char *name = format_string("%u", number);
    simulated_patch(&scenario->api, STORED_NODES, name,
                    "{'metadata': {'labels': {%s, '" ZONE_LABEL "': '%c'}}, 'spec': {}}", labels,
                    'a' + random_under(2));
    simulated_patch(
        &scenario->api, STORED_SLICES, name,
        "{'metadata': {'labels': {'kubernetes.io/service-name': 'web'}}, 'addressType': 'IPv4',"
        "'endpoints': [{'addresses': ['10.0.0.%s'], 'nodeName': '%s'}]}",
        name, name);
}

static void add_pod(struct scenario *scenario, const struct application *application) {
    const char *node_name = nullptr;
    unsigned candidate_count = 0;
    FOR_EACH_STORED(node, &scenario->api, STORED_NODES) {
        if (document_get_bool(node, "spec.unschedulable"))
            continue;
        candidate_count++;
        if (!random_under(candidate_count))
            node_name = get_name(node);
    }
    CHECK(node_name);
    scenario->pod_serial++;
    AUTO_FREE char *name = format_string("%u-%u", random_under(10), scenario->pod_serial);
    simulated_patch(
        &scenario->api, STORED_PODS, name,
        "{'metadata': {'labels': {'app': '%s', 'pod-template-hash': 'h'}, 'ownerReferences':"
        "[{'kind': 'ReplicaSet', 'name': '%s-h', 'controller': true}]}, 'spec': {'nodeName': '%s'},"
        "'status': {'phase': 'Running', 'podIPs': [{'ip': '10.0.0.%s'}]}}",
        application->name, application->name, node_name, node_name);
}

/* As a ReplicaSet does, it deletes an unready Pod first. */
static void scale_application(struct scenario *scenario, const struct application *application) {
    int pod_count = 0;
    json_object *surplus_pod = nullptr;
    FOR_EACH_STORED(pod, &scenario->api, STORED_PODS) {
        if (!belongs_to(pod, application) || is_terminating(pod))
            continue;
        pod_count++;
        if (!surplus_pod || !is_ready(pod))
            surplus_pod = pod;
    }
    int replicas = get_replicas(&scenario->api, application);
    CHECK(replicas == application->replicas || replicas == application->replicas + 1);
    AUTO_FREE char *surplus_name = copy_string(get_name(surplus_pod));
    if (pod_count < replicas)
        add_pod(scenario, application);
    else if (pod_count > replicas)
        simulated_delete(&scenario->api, STORED_PODS, surplus_name);
}

static void update_budget(struct simulated_api *api, const struct application *application) {
    int ready_count = count_ready_pods(api, application);
    int required_count = get_required_count(api, application);
    simulated_patch(
        api, STORED_BUDGETS, application->name,
        "{'spec': {'%s': {'intVal': %d}, 'selector': {'matchLabels': {'app': '%s'}}}, 'status': "
        "{'observedGeneration': 1,"
        "'disruptionsAllowed': %d, 'currentHealthy': %d, 'desiredHealthy': %d, 'expectedPods': "
        "%d}}",
        application->budget == ALL_AVAILABLE ? "minAvailable" : "maxUnavailable",
        application->budget == ALL_AVAILABLE ? application->replicas : 1, application->name,
        MAX(ready_count - required_count, 0), ready_count, required_count,
        get_replicas(api, application));
}

/* Kubernetes' own controllers, the kubelets, and the confirmation of shifts. */
static void advance_cluster(struct scenario *scenario) {
    struct simulated_api *api = &scenario->api;
    api->now += TICK;
    FOR_EACH_STORED(pod, api, STORED_PODS) {
        if (is_ready(pod) || random_under(3))
            continue;
        if (is_terminating(pod))
            simulated_delete(api, STORED_PODS, get_name(pod));
        else
            simulated_patch(api, STORED_PODS, get_name(pod),
                            "{'status': {'conditions': [{'type': 'Ready', 'status': 'True'}]}}");
    }
    FOR_EACH_IN(application, scenario->applications, APPLICATION_COUNT) {
        if (random_under(2))
            scale_application(scenario, application);
        if (application->budget != NO_BUDGET && random_under(2))
            update_budget(api, application);
    }
    FOR_EACH_STORED(shift, api, STORED_SHIFTS)
        if (random_under(2))
            simulated_patch(api, STORED_SHIFTS, get_name(shift),
                            "{'status': {'conditions': [{'type': 'Applied', 'status': 'True', "
                            "'observedGeneration': %s}]}}",
                            document_get_string(shift, "metadata.generation"));
}

static void add_drain(struct simulated_api *api, const char *label) {
    simulated_patch(
        api, STORED_DRAINS, label,
        "{'spec': {'nodeSelector': '%s', 'steps': [10, 50], 'batchSize': %u, 'surge': true,"
        "'stepSoakSeconds': 2, 'batchSoakSeconds': 1, 'soakSeconds': 5, 'rebalanceSeconds': 60,"
        "'evictionTimeoutSeconds': 60, 'connectionTimeoutSeconds': 1}}",
        label, 1 + random_under(3));
}

/* Node 1 is green, and the last blue node is cordoned before the drain. */
static void set_up_scenario(struct scenario *scenario) {
    struct simulated_api *api = &scenario->api;
    simulated_api_open(api);
    api->admit_eviction = admit_eviction;
    for (unsigned number = 2; number <= BLUE_COUNT + 1; number++)
        add_node(scenario, number, number % 2 ? "'blue': '', 'odd': ''" : "'blue': ''");
    for (unsigned index = 0; index < APPLICATION_COUNT; index++) {
        struct application *application = &scenario->applications[index];
        *application = (struct application){.name = {(char)('a' + index)},
                                            .replicas = 1 + (int)random_under(index ? 3 : 9),
                                            .budget = random_under(BUDGET_CASE_COUNT)};
        simulated_patch(api, STORED_DEPLOYMENTS, application->name, "{'spec': {'replicas': %d}}",
                        application->replicas);
    }
    FOR_EACH_IN(application, scenario->applications, APPLICATION_COUNT)
        while (count_ready_pods(api, application) < application->replicas)
            advance_cluster(scenario);
    FOR_EACH_STORED(pod, api, STORED_PODS)
        if (belongs_to(pod, scenario->applications))
            snprintf(scenario->host_name, sizeof(scenario->host_name), "%s", get_name(pod));
    api->host_name = scenario->host_name;
    add_node(scenario, 1, "'green': ''");
    simulated_patch(api, STORED_NODES, "5", "{'spec': {'unschedulable': true}}");
    add_drain(api, "blue");
    if (random_under(2))
        add_drain(api, "odd");
}

static void set_action(struct simulated_api *api, const char *action) {
    FOR_EACH_STORED(drain, api, STORED_DRAINS)
        simulated_patch(api, STORED_DRAINS, get_name(drain),
                        "{'spec': {'action': '%s', 'resumedAt': '%s'}}", action,
                        precise_timestamp_to_string(api->now).text);
}

static void interfere(struct scenario *scenario) {
    struct simulated_api *api = &scenario->api;
    switch (random_under(120)) {
    case 0:
        set_action(api, "Pause");
        break;
    case 1:
        set_action(api, "Complete");
        break;
    case 2 ... 6:
        set_action(api, "Run");
        break;
    case 7:
        simulated_patch(api, STORED_SHIFTS, "zone", "{'spec': {'zone': 'a', 'expiresAt': '%s'}}",
                        timestamp_to_string(api->now + (5 * SECOND)).text);
        break;
    case 8:
        simulated_delete(api, STORED_SHIFTS, "drain-blue");
        scenario->quiet_since = api->now;
        break;
    case 9 ... 14:
        simulated_controller_kill(api);
        api->now += random_under(4) ? 0 : 2 * SIMULATED_LEASE;
        simulated_controller_start(api);
        break;
    default:
        break;
    }
}

static bool have_drains_reached(const struct simulated_api *api, const char *phase) {
    FOR_EACH_STORED(drain, api, STORED_DRAINS)
        if (!strings_equal(document_get_string(drain, "status.phase"), phase))
            return false;
    return true;
}

static void run_until_idle(struct scenario *scenario, enum ending ending) {
    static const char *const final_phases[] = {"Drained", "RolledBack", "none"};
    struct simulated_api *api = &scenario->api;
    usec last_write_time = api->now;
    for (unsigned tick = 0; tick < TICK_LIMIT; tick++) {
        advance_cluster(scenario);
        if (simulated_controller_scan(api))
            last_write_time = api->now;
        if (have_drains_reached(api, final_phases[ending])) {
            if (api->now > last_write_time + (5 * MAX_WATCH_DELAY))
                return;
        } else if (ending == ENDS_DRAINED && tick % 20 == 0) {
            set_action(api, "Run");
        }
    }
    fail_msg("seed %u does not end: %s", seed, document_to_json(api->objects[STORED_DRAINS]));
}

static void check_final_state(const struct scenario *scenario, enum ending ending) {
    const struct simulated_api *api = &scenario->api;
    FOR_EACH_STORED(shift, api, STORED_SHIFTS)
        CHECK(document_get(shift, "spec.zone"));
    FOR_EACH_IN(application, scenario->applications, APPLICATION_COUNT)
        CHECK(get_replicas(api, application) == application->replicas);
    CHECK(!is_cordoned(api, "1") && is_cordoned(api, "5"));
    FOR_EACH_STORED(node, api, STORED_NODES) {
        bool is_annotated = json_object_object_get(document_get(node, "metadata.annotations"),
                                                   POOL_DRAIN_ANNOTATION);
        bool is_ours = !strings_equal(get_name(node), "1") && !strings_equal(get_name(node), "5");
        CHECK(is_annotated == (is_ours && ending == ENDS_DRAINED));
        if (is_ours && ending != ENDS_DELETED)
            CHECK(is_cordoned(api, get_name(node)) == (ending == ENDS_DRAINED));
    }
    FOR_EACH_STORED(pod, api, STORED_PODS) {
        const char *node_name = document_get_string(pod, "spec.nodeName");
        if (ending != ENDS_ROLLED_BACK && !strings_equal(node_name, "5"))
            CHECK(!is_cordoned(api, node_name));
        CHECK(ending != ENDS_DRAINED || strings_equal(node_name, "1"));
    }
}

static void random_drains_keep_their_invariants(void **state) {
    unsigned eviction_count = 0;
    for (seed = first_seed; seed < first_seed + run_count; seed++) {
        random_seed(seed);
        struct scenario scenario = {};
        struct simulated_api *api = &scenario.api;
        set_up_scenario(&scenario);
        simulated_controller_start(api);
        for (unsigned tick = random_under(200); tick > 0; tick--) {
            advance_cluster(&scenario);
            simulated_controller_scan(api);
            interfere(&scenario);
        }
        enum ending ending = seed % ENDING_COUNT;
        if (ending == ENDS_ROLLED_BACK)
            set_action(api, "Rollback");
        FOR_EACH_STORED(drain, api, STORED_DRAINS)
            if (ending == ENDS_DELETED)
                simulated_delete(api, STORED_DRAINS, get_name(drain));
        run_until_idle(&scenario, ending);
        check_final_state(&scenario, ending);
        eviction_count += scenario.eviction_count;
        simulated_api_close(api);
    }
    assert_true(eviction_count >= run_count / ENDING_COUNT);
}

int main(int argc, char **argv) {
    if (argc > 1)
        run_count = (unsigned)strtoul(argv[1], nullptr, 10);
    if (argc > 2)
        first_seed = (unsigned)strtoul(argv[2], nullptr, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_drains_keep_their_invariants)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
