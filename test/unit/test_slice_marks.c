/* Marks in slices, on a seeded model of the API server, the policy and the EndpointSlice
 * controller. The wall clock starts at the epoch. */
#include "support.h"

#include "controller/reconcilers.h"

constexpr unsigned SERVICE_COUNT = 3;
constexpr unsigned SLICE_COUNT = 7; /* slice i belongs to Service i % SERVICE_COUNT */
constexpr unsigned SLICE_SIZE = 4;
constexpr unsigned NODE_COUNT = 6; /* node i is in zone i % ZONE_COUNT */
constexpr unsigned ZONE_COUNT = 3;
constexpr unsigned SHIFT_COUNT = 3;

struct model_endpoint {
    bool exists, is_ready, is_marked;
    unsigned node;
};

struct model_slice {
    struct model_endpoint endpoints[SLICE_SIZE];
    struct mark_annotations annotations;
};

struct model_shift {
    unsigned node_mask, min_remaining_percent;
    usec expires; /* 0 if there is no such shift */
};

struct simulation {
    struct model_slice slices[SLICE_COUNT];
    struct model_shift shifts[SHIFT_COUNT];
    struct cluster *cluster;
    struct health health;
    struct mark_table table;
    struct mark_settings settings;
    struct controller_model model;
};

static bool is_listed(const char *list, char prefix, unsigned index) {
    return list && strstr(list, (char[]){prefix, (char)('0' + index), '\0'});
}

static bool is_annotated(const struct model_slice *slice, const struct model_endpoint *endpoint) {
    return is_listed(slice->annotations.zones, 'z', endpoint->node % ZONE_COUNT) ||
           is_listed(slice->annotations.nodes, 'n', endpoint->node);
}

static void apply_policy(struct model_slice *slice, usec now) {
    usec until = 0;
    if (slice->annotations.until)
        assert_int_equal(timestamp_parse(slice->annotations.until, &until), 0);
    bool keeps_endpoint = false;
    FOR_EACH_IN(endpoint, &slice->endpoints[0], SLICE_SIZE)
        keeps_endpoint |= endpoint->exists && endpoint->is_ready && !is_annotated(slice, endpoint);
    FOR_EACH_IN(endpoint, &slice->endpoints[0], SLICE_SIZE)
        endpoint->is_marked = now < until && keeps_endpoint && endpoint->exists &&
                              endpoint->is_ready && is_annotated(slice, endpoint);
}

static void append_annotation(byte_vector *text, const char *key, const char *value) {
    if (value)
        append_string(text, "%s: '%s', ", key, value);
}

static const char *format_conditions(const struct model_endpoint *endpoint) {
    if (endpoint->is_marked)
        return "ready: false, terminating: true";
    return endpoint->is_ready ? "ready: true, serving: true" : "ready: false, serving: false";
}

/* As a write by anyone: it passes the policy, and then reaches the controller's watch. */
static void store_slice(struct simulation *simulation, unsigned index) {
    struct model_slice *slice = &simulation->slices[index];
    apply_policy(slice, simulation->model.now);
    AUTO(bytes_release) byte_vector text = {};
    append_string(&text, "annotations: {");
    append_annotation(&text, SHIFTED_ZONES_ANNOTATION, slice->annotations.zones);
    append_annotation(&text, SHIFTED_NODES_ANNOTATION, slice->annotations.nodes);
    append_annotation(&text, SHIFTED_UNTIL_ANNOTATION, slice->annotations.until);
    append_string(&text, "}}, endpoints: [");
    for (unsigned position = 0; position < SLICE_SIZE; position++) {
        const struct model_endpoint *endpoint = &slice->endpoints[position];
        if (endpoint->exists)
            append_string(&text,
                          "{addresses: [10.0.%u.%u], nodeName: n%u, zone: z%u, conditions: {%s}}, ",
                          index, SLICE_SIZE - position, endpoint->node, endpoint->node % ZONE_COUNT,
                          format_conditions(endpoint));
    }
    assert_int_equal(
        put_yaml(simulation->cluster, KIND_SLICE,
                 "{addressType: IPv4, ports: [{port: 80}], metadata: {name: slice%u, "
                 "resourceVersion: '1', labels: {kubernetes.io/service-name: service%u, "
                 "endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}, %s]}",
                 index, index % SERVICE_COUNT, text.items),
        0);
}

static bool is_route_backend(const void *context, const char *service_key) {
    return false;
}

static void init_simulation(struct simulation *simulation) {
    *simulation = (struct simulation){.cluster = cluster_new(nullptr),
                                      .settings = {.health = &simulation->health,
                                                   .state = MARKING_EFFECTIVE,
                                                   .is_route_backend = is_route_backend}};
    simulation->cluster->keeps_headless = true;
    simulation->model = (struct controller_model){.cluster = simulation->cluster,
                                                  .mark_table = &simulation->table,
                                                  .marking = &simulation->table.report};
    for (unsigned index = 0; index < SERVICE_COUNT; index++)
        assert_int_equal(put_yaml(simulation->cluster, KIND_SERVICE,
                                  "{metadata: {name: service%u}, spec: {clusterIP: None}}", index),
                         0);
}

static void release_simulation(struct simulation *simulation) {
    FOR_EACH_IN(slice, &simulation->slices[0], SLICE_COUNT)
        mark_annotations_release(&slice->annotations);
    mark_table_release(&simulation->table);
    shifts_release(&simulation->model.active_shifts);
    health_release(&simulation->health);
    cluster_free(simulation->cluster);
}

/* `target` is YAML for the nodes of `shift.node_mask`. */
static void put_shift(struct simulation *simulation, unsigned index, struct model_shift shift,
                      const char *target) {
    simulation->shifts[index] = shift;
    assert_int_equal(
        put_yaml(
            simulation->cluster, KIND_SHIFT,
            "{metadata: {name: shift%u}, spec: {%s, minRemainingPercent: %u, expiresAt: '%s'}}",
            index, target, shift.min_remaining_percent, timestamp_to_string(shift.expires).text),
        0);
}

static void update_table(struct simulation *simulation) {
    struct controller_model *model = &simulation->model;
    shifts_release(&model->active_shifts);
    shifts_select_active(model->cluster, (struct clock_reading){.wall = model->now}, &(shift_set){},
                         &model->active_shifts);
    struct cluster_changes changes = cluster_take_changes(simulation->cluster);
    mark_table_update(&simulation->table, simulation->cluster, &changes, &model->active_shifts,
                      &simulation->settings);
    cluster_release_changes(simulation->cluster, &changes);
}

static char **find_annotation(struct mark_annotations *annotations, const char *path) {
    if (strstr(path, "~1shifted-zones"))
        return &annotations->zones;
    if (strstr(path, "~1shifted-nodes"))
        return &annotations->nodes;
    return strstr(path, "~1shifted-until") ? &annotations->until : nullptr;
}

/* Applies a write, which must restore exactly the marked endpoints. */
static void apply_write(struct simulation *simulation, const struct api_write *write) {
    unsigned index = (unsigned)(write->path[strlen(write->path) - 1] - '0');
    struct model_slice *slice = &simulation->slices[index];
    AUTO(strings_release) string_vector restored_paths = {}, marked_paths = {};
    FOR_EACH_ITEM(operation, write->body) {
        const char *path = document_get_string(operation, "path");
        char **annotation = find_annotation(&slice->annotations, path);
        const char *value = annotation ? document_get_string(operation, "value") : nullptr;
        if (annotation)
            replace_string(annotation, value ? copy_string(value) : nullptr);
        if (strstr(path, "/endpoints/"))
            PUSH(restored_paths, copy_string(path));
    }
    unsigned position = 0;
    FOR_EACH_IN(endpoint, &slice->endpoints[0], SLICE_SIZE) {
        if (endpoint->is_marked)
            PUSH(marked_paths, format_string("/endpoints/%u/conditions", position));
        if (endpoint->exists)
            position++;
    }
    assert_true(string_vectors_equal(&restored_paths, &marked_paths));
    store_slice(simulation, index);
}

/* Performs at most `limit` of the reconciler's writes, and returns their number. */
static unsigned run_reconciler(struct simulation *simulation, const struct reconciler *reconciler,
                               unsigned limit) {
    update_table(simulation);
    AUTO(strings_release) string_vector keys = {};
    reconciler->list_keys(&simulation->model, &keys);
    unsigned write_count = 0;
    for (; write_count < keys.count && write_count < limit; write_count++) {
        AUTO(api_write_release) struct api_write write = {};
        assert_true(reconciler->build_write(&simulation->model, keys.items[write_count], &write));
        apply_write(simulation, &write);
        update_table(simulation);
    }
    return write_count;
}

static unsigned run_reconcilers(struct simulation *simulation, unsigned limit) {
    unsigned mark_count = run_reconciler(simulation, &slice_mark_reconciler, limit);
    return mark_count + run_reconciler(simulation, &slice_release_reconciler, limit);
}

static unsigned count_ready(const struct simulation *simulation, unsigned slice_index,
                            unsigned node_mask) {
    unsigned count = 0;
    FOR_EACH_IN(endpoint, &simulation->slices[slice_index].endpoints[0], SLICE_SIZE)
        if (endpoint->exists && endpoint->is_ready && node_mask & 1U << endpoint->node)
            count++;
    return count;
}

static unsigned count_ready_in_service(const struct simulation *simulation, unsigned service,
                                       unsigned node_mask) {
    unsigned count = 0;
    for (unsigned index = service; index < SLICE_COUNT; index += SERVICE_COUNT)
        count += count_ready(simulation, index, node_mask);
    return count;
}

/* The rules of docs/shifts.md, for manual shifts, whose precedence is that of their names. */
static unsigned predict_shifted_nodes(const struct simulation *simulation, unsigned service) {
    unsigned total = count_ready_in_service(simulation, service, ~0U), node_mask = 0;
    FOR_EACH_IN(shift, &simulation->shifts[0], SHIFT_COUNT) {
        unsigned remaining =
            count_ready_in_service(simulation, service, ~(node_mask | shift->node_mask));
        if (shift->expires > simulation->model.now &&
            remaining * 100 >= total * shift->min_remaining_percent)
            node_mask |= shift->node_mask;
    }
    return node_mask;
}

static bool is_uncovered(const struct shift_coverage *coverage, unsigned service) {
    FOR_EACH(entry, coverage->uncovered)
        if (is_listed(entry->key, 'e', service))
            return true;
    return false;
}

/* Whatever the controller has done so far, its report names each ready endpoint that remains. */
static void assert_report_is_complete(const struct simulation *simulation) {
    const shift_set *active_shifts = &simulation->model.active_shifts;
    for (uint32_t rank = 0; rank < active_shifts->count; rank++) {
        unsigned node_mask = simulation->shifts[active_shifts->items[rank].name[5] - '0'].node_mask;
        const struct shift_coverage *coverage = &simulation->table.report.coverages.items[rank];
        for (unsigned index = 0; index < SLICE_COUNT; index++)
            FOR_EACH_IN(endpoint, &simulation->slices[index].endpoints[0], SLICE_SIZE)
                if (endpoint->exists && endpoint->is_ready && !endpoint->is_marked &&
                    node_mask & 1U << endpoint->node)
                    assert_true(coverage->pending_slices ||
                                is_uncovered(coverage, index % SERVICE_COUNT));
    }
}

/* Returns the number of marks. */
static unsigned assert_marks_are_expected(const struct simulation *simulation) {
    unsigned mark_count = 0;
    for (unsigned index = 0; index < SLICE_COUNT; index++) {
        const struct model_slice *slice = &simulation->slices[index];
        unsigned node_mask = predict_shifted_nodes(simulation, index % SERVICE_COUNT);
        bool keeps_endpoint = count_ready(simulation, index, ~node_mask) > 0;
        FOR_EACH_IN(endpoint, &slice->endpoints[0], SLICE_SIZE) {
            assert_int_equal(endpoint->is_marked, keeps_endpoint && endpoint->exists &&
                                                      endpoint->is_ready &&
                                                      node_mask & 1U << endpoint->node);
            if (endpoint->is_marked)
                mark_count++;
        }
        if (!simulation->model.active_shifts.count)
            assert_null(slice->annotations.until);
    }
    FOR_EACH(coverage, simulation->table.report.coverages)
        assert_int_equal(coverage->pending_slices, 0);
    return mark_count;
}

static void change_shift_at_random(struct simulation *simulation) {
    struct model_shift shift = {.expires = simulation->model.now + (random_under(4) * MINUTE),
                                .min_remaining_percent = random_under(2) * 50};
    unsigned first = random_under(NODE_COUNT), second = random_under(NODE_COUNT);
    AUTO_FREE char *target = nullptr;
    if (random_under(2)) {
        first %= ZONE_COUNT;
        second = first + ZONE_COUNT;
        target = format_string("zone: z%u", first);
    } else {
        target = format_string("nodes: [n%u, n%u]", first, second);
    }
    shift.node_mask = 1U << first | 1U << second;
    put_shift(simulation, random_under(SHIFT_COUNT), shift, target);
}

static void change_at_random(struct simulation *simulation) {
    unsigned choice = random_under(10), index = random_under(SLICE_COUNT);
    if (choice == 0) {
        change_shift_at_random(simulation);
    } else if (choice == 1) {
        simulation->model.now += random_under(40) * SECOND;
    } else {
        simulation->slices[index].endpoints[random_under(SLICE_SIZE)] =
            (struct model_endpoint){.exists = random_under(5) > 0,
                                    .is_ready = random_under(5) > 0,
                                    .node = random_under(NODE_COUNT)};
        store_slice(simulation, index);
    }
}

static void test_marks_converge(void **state) {
    unsigned mark_count = 0;
    for (unsigned seed = 1; seed <= 10; seed++) {
        random_seed(seed);
        struct simulation simulation;
        init_simulation(&simulation);
        for (unsigned step = 0; step < 300; step++) {
            change_at_random(&simulation);
            if (random_under(50) == 0) {
                /* A new leader. */
                mark_table_release(&simulation.table);
                simulation.table = (struct mark_table){};
            }
            run_reconcilers(&simulation, random_under(2));
            assert_report_is_complete(&simulation);
            if (random_under(4))
                continue;
            /* Each slice needs at most one write. */
            run_reconcilers(&simulation, SLICE_COUNT);
            assert_int_equal(run_reconcilers(&simulation, SLICE_COUNT), 0);
            assert_report_is_complete(&simulation);
            mark_count += assert_marks_are_expected(&simulation);
        }
        release_simulation(&simulation);
    }
    assert_true(mark_count > 1000);
}

static void set_two_endpoints(struct simulation *simulation, unsigned index) {
    for (unsigned node = 0; node < 2; node++)
        simulation->slices[index].endpoints[node] =
            (struct model_endpoint){.exists = true, .is_ready = true, .node = node};
    store_slice(simulation, index);
}

static void test_renewal_waits_until_half_the_time_is_left(void **state) {
    struct simulation simulation;
    init_simulation(&simulation);
    set_two_endpoints(&simulation, 0);
    put_shift(&simulation, 0, (struct model_shift){.expires = 5 * MINUTE}, "zone: z1");
    assert_int_equal(run_reconciler(&simulation, &slice_mark_reconciler, SLICE_COUNT), 1);

    put_shift(&simulation, 0, (struct model_shift){.expires = 6 * MINUTE}, "zone: z1");
    simulation.model.now = 4 * MINUTE - SECOND;
    assert_int_equal(run_reconcilers(&simulation, SLICE_COUNT), 0);
    simulation.model.now = 4 * MINUTE;
    assert_int_equal(run_reconciler(&simulation, &slice_release_reconciler, SLICE_COUNT), 1);
    assert_string_equal(simulation.slices[0].annotations.until, "1970-01-01T00:06:00Z");

    /* An earlier expiry cannot wait. */
    put_shift(&simulation, 0, (struct model_shift){.expires = 6 * MINUTE - SECOND}, "zone: z1");
    assert_int_equal(run_reconciler(&simulation, &slice_release_reconciler, SLICE_COUNT), 1);
    assert_true(simulation.slices[0].endpoints[1].is_marked);
    release_simulation(&simulation);
}

static void test_shift_falls_back_from_unreachable_nodes(void **state) {
    struct simulation simulation;
    init_simulation(&simulation);
    set_two_endpoints(&simulation, 0);
    put_shift(&simulation, 0, (struct model_shift){.expires = HOUR}, "zone: z1");
    run_reconcilers(&simulation, SLICE_COUNT);
    assert_true(simulation.slices[0].endpoints[1].is_marked);
    health_set_node(&simulation.health, "n0", NODE_UNREACHABLE, false);
    run_reconcilers(&simulation, SLICE_COUNT);
    assert_false(simulation.slices[0].endpoints[1].is_marked);

    /* With a third zone, the outage is marked beside the manual shift that overrides it. */
    put_shift(&simulation, 1, (struct model_shift){.expires = HOUR}, "zone: z0, type: Autoshift");
    simulation.settings.outage = cluster_find(simulation.cluster, KIND_SHIFT, "shift1");
    simulation.slices[0].endpoints[2] =
        (struct model_endpoint){.exists = true, .is_ready = true, .node = 2};
    store_slice(&simulation, 0);
    run_reconcilers(&simulation, SLICE_COUNT);
    assert_int_equal(simulation.model.active_shifts.count, 1);
    assert_string_equal(simulation.slices[0].annotations.zones, "z0,z1");
    release_simulation(&simulation);
}

static void test_dns_goes_first(void **state) {
    struct simulation simulation;
    init_simulation(&simulation);
    simulation.settings.all_services_reason = "a test";
    static const char *const types[] = {"ClusterIP", "LoadBalancer"};
    for (unsigned index = 0; index < 2; index++)
        assert_int_equal(put_yaml(simulation.cluster, KIND_SERVICE,
                                  "{metadata: {name: service%u}, spec: {clusterIP: 10.96.0.%u, "
                                  "type: %s, ports: [{port: 80}]}}",
                                  index, index + 1, types[index]),
                         0);
    for (unsigned index = 0; index < SERVICE_COUNT; index++)
        set_two_endpoints(&simulation, index);
    put_shift(&simulation, 0, (struct model_shift){.expires = HOUR}, "zone: z1");
    update_table(&simulation);

    struct work_queue queue = {.rate_limit = {.burst = 1},
                               .retry_policy = {.initial_delay = MILLISECOND, .max_delay = SECOND},
                               .max_running = 1};
    AUTO(strings_release) string_vector keys = {};
    slice_mark_reconciler.list_keys(&simulation.model, &keys);
    FOR_EACH(key, keys)
        work_queue_add_with_priority(&queue, *key,
                                     slice_mark_reconciler.get_priority(&simulation.model, *key));
    /* A failed write does not wait for the backlog. */
    struct work_item *failed = work_queue_peek(&queue, 0);
    work_queue_start(&queue, failed, 0);
    work_queue_retry(&queue, failed, 0);
    work_queue_promote_retries(&queue, SECOND);
    static const char *const expected_keys[] = {"default/slice2", "default/slice1",
                                                "default/slice0"};
    FOR_EACH_IN(key, expected_keys, COUNT_OF(expected_keys)) {
        struct work_item *item = work_queue_peek(&queue, SECOND);
        assert_string_equal(item->key, *key);
        work_queue_remove(&queue, item);
    }
    release_simulation(&simulation);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_marks_converge),
        cmocka_unit_test(test_renewal_waits_until_half_the_time_is_left),
        cmocka_unit_test(test_shift_falls_back_from_unreachable_nodes),
        cmocka_unit_test(test_dns_goes_first),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
