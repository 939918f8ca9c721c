/* Which Pods a batch evicts, and the order of the batches. Node n1 is the batch. */
#include "support.h"

#include "pool/batches.h"
#include "pool/eviction_plan.h"

#define OWNED_BY(kind, name) "ownerReferences: [{kind: " kind ", name: " name ", controller: true}]"
#define WEB "labels: {app: web, pod-template-hash: h}, " OWNED_BY("ReplicaSet", "web-h")
#define DNS "namespace: kube-system, labels: {k8s-app: kube-dns}, " OWNED_BY("ReplicaSet", "dns")

struct fixture {
    struct cluster *cluster;
    struct workloads *workloads;
    struct pool_spec spec;
    struct pool_batch batch;
    workload_record_vector surges;
    struct eviction_inputs inputs;
    struct eviction_plan plan;
};

static int set_up(void **state) {
    struct fixture *fixture = NEW(struct fixture);
    fixture->cluster = cluster_new(nullptr);
    fixture->workloads = workloads_new((struct callback){});
    PUSH(fixture->batch.nodes, copy_string("n1"));
    fixture->inputs = (struct eviction_inputs){.cluster = fixture->cluster,
                                               .workloads = fixture->workloads,
                                               .spec = &fixture->spec,
                                               .batch = &fixture->batch,
                                               .surges = &fixture->surges,
                                               .nodes = &fixture->batch.nodes,
                                               .now = get_wall_time() + HOUR};
    *state = fixture;
    return put_yaml(
        fixture->cluster, KIND_SLICE,
        "{metadata: {name: web, labels: {kubernetes.io/service-name: web}}, addressType: IPv4,"
        " endpoints: [{addresses: [10.0.0.1], nodeName: n1}]}");
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    eviction_plan_release(&fixture->plan);
    pool_batch_release(&fixture->batch);
    workloads_free(fixture->workloads);
    cluster_free(fixture->cluster);
    free(fixture);
    return 0;
}

static int feed_document(void *sink, json_object *value, size_t line, struct error *error) {
    if (!document_get(value, "metadata.namespace"))
        document_set_string(value, "metadata.namespace", "default");
    assert_non_null(sink_feed_json(sink, value, false));
    return 0;
}

PRINTF_LIKE(3)
static void put_workload(struct fixture *fixture, enum workload_kind kind, const char *format,
                         ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = vformat_string(format, arguments);
    va_end(arguments);
    byte_vector bytes = {.items = text, .count = strlen(text), .capacity = strlen(text)};
    assert_int_equal(
        documents_parse(&bytes, feed_document, &fixture->workloads->sinks[kind], &(struct error){}),
        0);
}

static void put_ready_pod(struct fixture *fixture, const char *name, const char *node_name,
                          const char *metadata, const char *spec) {
    put_workload(fixture, WORKLOAD_PODS,
                 "{metadata: {name: %s, %s}, spec: {nodeName: %s, %s}, status: {phase: Running,"
                 " podIPs: [{ip: 10.0.0.1}], conditions: [{type: Ready, status: 'True'}]}}",
                 name, metadata, node_name, spec);
}

static void put_web_deployment(struct fixture *fixture, int replicas) {
    put_workload(fixture, WORKLOAD_DEPLOYMENTS, "{metadata: {name: web}, spec: {replicas: %d}}",
                 replicas);
    for (int index = 0; index < replicas; index++) {
        AUTO_FREE char *name = format_string("web-%d", index);
        put_ready_pod(fixture, name, "n1", WEB, "");
    }
}

/* The first call starts the batch. */
static void assert_plan(struct fixture *fixture, enum blocker_reason reason,
                        const char *evicted_names) {
    pod_vector pods = batch_collect_pods(&fixture->inputs);
    if (!fixture->batch.workloads.count)
        batch_record_workloads(&fixture->batch, fixture->workloads, &pods);
    eviction_plan_release(&fixture->plan);
    fixture->plan = eviction_plan_build(&fixture->inputs, &pods);
    RELEASE(pods);
    AUTO(strings_release) string_vector names = {};
    FOR_EACH(pod, fixture->plan.evictions)
        PUSH(names, copy_string(strchr((*pod)->object.key, '/') + 1));
    AUTO_FREE char *joined = strings_join(&names, " ");
    assert_string_equal(blocker_infos[fixture->plan.blocker.reason].name,
                        blocker_infos[reason].name);
    assert_string_equal(joined, evicted_names);
}

static void an_eviction_waits_for_a_count_after_the_last_replacement(void **state) {
    struct fixture *fixture = *state;
    put_web_deployment(fixture, 8);
    usec ready_time =
        workload_summarize(fixture->workloads, "Deployment default/web").last_ready_time;
    struct connection_state *connections = &fixture->inputs.connections;
    fixture->spec.connection_timeout = MINUTE;
    fixture->inputs.now = ready_time + MINUTE - 1;

    connections->poll_time = ready_time + CONNECTION_COUNT_DELAY - 1;
    assert_plan(fixture, BLOCKER_CONNECTIONS, "");
    connections->poll_time++;
    assert_plan(fixture, BLOCKER_EVICTING, "web-0 web-1");
    connections->count = 1;
    assert_plan(fixture, BLOCKER_CONNECTIONS, "");
    fixture->inputs.now++;
    assert_plan(fixture, BLOCKER_EVICTING, "web-0 web-1");
}

static void the_controllers_own_pod_is_evicted_alone(void **state) {
    struct fixture *fixture = *state;
    fixture->inputs.own_pod_name = "controller";
    put_ready_pod(fixture, "controller", "n1", OWNED_BY("Job", "controller"), "");
    assert_plan(fixture, BLOCKER_EVICTING, "controller");
    put_ready_pod(fixture, "job", "n1", OWNED_BY("Job", "job"), "");
    assert_plan(fixture, BLOCKER_EVICTING, "job");
    put_ready_pod(fixture, "controller", "n1", "deletionTimestamp: '1970-01-01T00:00:30Z'", "");
    assert_plan(fixture, BLOCKER_EVICTING, "");
}

static void a_loss_needs_its_field_and_stops_all_evictions(void **state) {
    struct fixture *fixture = *state;
    put_web_deployment(fixture, 1);
    put_ready_pod(fixture, "bare", "n1", "", "");
    put_ready_pod(fixture, "cache", "n1", OWNED_BY("Job", "cache"),
                  "volumes: [{volumeSource: {emptyDir: {}}}]");
    put_ready_pod(fixture, "agent", "n1", OWNED_BY("DaemonSet", "agent"), "");
    put_ready_pod(fixture, "static", "n1", "annotations: {kubernetes.io/config.mirror: x}", "");
    put_ready_pod(fixture, "pinned", "n1", "creationTimestamp: '1970-01-01T00:00:02Z'", "");
    assert_plan(fixture, BLOCKER_UNMANAGED_POD, "");
    fixture->spec.evicts_unmanaged_pods = true;
    assert_plan(fixture, BLOCKER_LOCAL_STORAGE, "");
    fixture->spec.deletes_empty_dir_data = true;
    assert_plan(fixture, BLOCKER_SINGLE_REPLICA, "");

    fixture->spec.surge = true;
    assert_plan(fixture, BLOCKER_REPLACEMENTS, "bare cache");
    assert_true(strings_contain(&fixture->plan.surge_keys, "Deployment default/web"));
    put_workload(fixture, WORKLOAD_AUTOSCALERS,
                 "{metadata: {name: auto}, spec: {scaleTargetRef: {kind: Deployment, name: web}}}");
    assert_plan(fixture, BLOCKER_SINGLE_REPLICA, "");
    fixture->spec.evicts_single_replicas = true;
    assert_plan(fixture, BLOCKER_EVICTING, "bare web-0 cache");
    assert_int_equal(fixture->plan.surge_keys.count, 0);
}

static void budgets_are_matched_by_their_selectors(void **state) {
    static const char *const format =
        "{metadata: {name: %s}, spec: {selector: %s}, status: {disruptionsAllowed: %d}}";
    struct fixture *fixture = *state;
    put_web_deployment(fixture, 4);
    put_workload(fixture, WORKLOAD_BUDGETS, format, "one", "{matchLabels: {app: web}}", 9);
    put_workload(fixture, WORKLOAD_BUDGETS, format, "two",
                 "{matchExpressions: [{key: app, operator: NotIn, values: [db, web]}]}", 0);
    assert_plan(fixture, BLOCKER_EVICTING, "web-0 web-1 web-2");
    put_workload(fixture, WORKLOAD_BUDGETS, format, "one", "{}", 2);
    assert_plan(fixture, BLOCKER_EVICTING, "web-0 web-1");
    put_workload(fixture, WORKLOAD_BUDGETS, format, "one", "{}", 0);
    assert_plan(fixture, BLOCKER_BUDGET, "");
    put_workload(fixture, WORKLOAD_BUDGETS, format, "two",
                 "{matchExpressions: [{key: tier, operator: DoesNotExist}]}", 9);
    assert_plan(fixture, BLOCKER_SEVERAL_BUDGETS, "");
}

static void only_a_surge_that_is_safe_and_helps_is_requested(void **state) {
    static const struct {
        const char *rule, *deployment;
        uint32_t surge_count;
    } cases[] = {
        {"minAvailable: {intVal: 3}", "}, spec: {", 1},
        {"minAvailable: {intVal: 2}", "}, spec: {", 0},
        {"minAvailable: {strVal: '100%'}", "}, spec: {", 0},
        {"maxUnavailable: {intVal: 0}", "}, spec: {", 0},
        {"minAvailable: {intVal: 3}", "}, spec: {strategy: {type: Recreate},", 0},
        {"minAvailable: {intVal: 3}", OWNED_BY("Operator", "web") "}, spec: {", 0},
    };
    struct fixture *fixture = *state;
    fixture->spec.surge = true;
    put_web_deployment(fixture, 3);
    FOR_EACH_IN(item, cases, COUNT_OF(cases)) {
        put_workload(fixture, WORKLOAD_DEPLOYMENTS, "{metadata: {name: web, %s replicas: 3}}",
                     item->deployment);
        put_workload(fixture, WORKLOAD_BUDGETS,
                     "{metadata: {name: web}, spec: {selector: {}, %s}, status: {currentHealthy: "
                     "3, expectedPods: 4}}",
                     item->rule);
        assert_plan(fixture, BLOCKER_BUDGET, "");
        assert_int_equal(fixture->plan.surge_keys.count, item->surge_count);
    }
}

static void pods_that_were_unready_before_the_batch_count_as_lost(void **state) {
    struct fixture *fixture = *state;
    put_web_deployment(fixture, 3);
    put_workload(fixture, WORKLOAD_DEPLOYMENTS, "{metadata: {name: web}, spec: {replicas: 4}}");
    assert_plan(fixture, BLOCKER_REPLACEMENTS, "");
}

static void a_batch_waits_for_the_replacement_of_an_unknown_controller(void **state) {
    struct fixture *fixture = *state;
    put_ready_pod(fixture, "db-0", "n1", OWNED_BY("Database", "db"), "");
    put_ready_pod(fixture, "db-1", "n2", OWNED_BY("Database", "db"), "");
    assert_plan(fixture, BLOCKER_EVICTING, "db-0");
    put_workload(fixture, WORKLOAD_PODS, "{metadata: {name: db-0}}");
    assert_plan(fixture, BLOCKER_REPLACEMENTS, "");
    fixture->inputs.has_settled = true;
    assert_plan(fixture, BLOCKER_NONE, "");
}

static void batches_stay_in_one_zone_and_cluster_dns_is_last(void **state) {
    struct fixture *fixture = *state;
    AUTO(strings_release) string_vector names = {};
    for (int number = 1; number <= 7; number++) {
        PUSH(names, format_string("n%d", number));
        put_yaml(fixture->cluster, KIND_NODE,
                 "{metadata: {name: n%d, labels: {" ZONE_LABEL ": %c}}}", number,
                 number % 2 ? 'a' : 'b');
    }
    put_ready_pod(fixture, "dns-0", "n1", DNS, "");
    put_ready_pod(fixture, "dns-1", "green", DNS, "");
    fixture->spec.batch_percent = 30;
    AUTO(batches_release)
    node_batch_vector batches =
        batches_plan(fixture->cluster, fixture->workloads, &fixture->spec, &names, names.count);
    AUTO(bytes_release) byte_vector order = {};
    FOR_EACH(batch, batches) {
        AUTO_FREE char *joined = strings_join(&batch->nodes, ",");
        append_string(&order, "%s ", joined);
    }
    assert_string_equal(order.items, "n3,n5 n7 n2,n4 n6 n1 ");

    put_ready_pod(fixture, "job", "n1", OWNED_BY("Job", "job"), "");
    assert_plan(fixture, BLOCKER_EVICTING, "job");
    put_ready_pod(fixture, "job", "n1", "deletionTimestamp: '1970-01-01T00:00:30Z'", "");
    assert_plan(fixture, BLOCKER_EVICTING, "dns-0");
    assert_int_equal(fixture->plan.blocker.grace_end, 30 * SECOND);
}

#define FIXTURE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main() {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(an_eviction_waits_for_a_count_after_the_last_replacement),
        FIXTURE_TEST(the_controllers_own_pod_is_evicted_alone),
        FIXTURE_TEST(a_loss_needs_its_field_and_stops_all_evictions),
        FIXTURE_TEST(budgets_are_matched_by_their_selectors),
        FIXTURE_TEST(only_a_surge_that_is_safe_and_helps_is_requested),
        FIXTURE_TEST(pods_that_were_unready_before_the_batch_count_as_lost),
        FIXTURE_TEST(a_batch_waits_for_the_replacement_of_an_unknown_controller),
        FIXTURE_TEST(batches_stay_in_one_zone_and_cluster_dns_is_last),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
