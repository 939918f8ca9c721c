#include "simulation.h"

#include <math.h>
#include <stdio.h>

constexpr unsigned MAX_HOST_COUNT = 4999;

struct measurement {
    char *name;
    VECTOR(double) values;
};

static VECTOR(struct measurement) measurements;
static unsigned requested_run_count, first_seed, current_seed;
static bool has_scenario_failed;

unsigned draw_host_count(unsigned minimum, unsigned maximum) {
    double exponent = pow(random_between(0, 1), 2);
    return (unsigned)lround(minimum * pow((double)maximum / minimum, exponent));
}

struct host *draw_host(struct simulation *simulation) {
    return &simulation->hosts.items[random_under(simulation->hosts.count)];
}

void add_clients(struct simulation *simulation, enum client_kind kind, unsigned used_count) {
    unsigned remaining_count = 0;
    FOR_EACH_HOST(host, simulation)
        if (host->has_endpoints)
            remaining_count++;
    FOR_EACH_HOST(host, simulation) {
        if (!host->has_endpoints)
            continue;
        if (random_under(remaining_count) < used_count) {
            used_count--;
            enum client_kind host_kind = kind == CLIENT_MIXED ? random_under(CLIENT_MIXED) : kind;
            host->gets_connects =
                host_kind == CLIENT_PER_REQUEST || (kind == CLIENT_MIXED && random_chance(0.5));
            if (host_kind != CLIENT_PER_REQUEST)
                host->pool = host_kind == CLIENT_POOLED ? POOL_SENDING : POOL_WAITING;
        }
        remaining_count--;
    }
}

struct simulation *start_random_cluster(unsigned min_host_count, unsigned min_zone_count) {
    unsigned host_count = draw_host_count(min_host_count, MAX_HOST_COUNT);
    unsigned zone_count = min_zone_count + random_under(MAX_ZONE_COUNT + 1 - min_zone_count);
    struct simulation *simulation = simulation_new(host_count, zone_count);
    double endpoint_ratio = random_chance(0.5) ? 1 : random_between(0.1, 1);
    bool is_uneven = random_chance(0.3);
    /* The first hosts give each zone a node with endpoints. */
    for (size_t i = zone_count; i < host_count; i++) {
        struct host *host = &simulation->hosts.items[i];
        host->has_endpoints = random_chance(endpoint_ratio);
        if (is_uneven)
            host->zone = (unsigned)(zone_count * pow(random_between(0, 1), 0.5));
    }
    add_clients(simulation, random_under(CLIENT_MIXED + 1),
                random_chance(0.5) ? host_count : 1 + random_under(host_count));
    simulation->connect_rate = pow(2500, random_between(0, 1));
    simulation_start(simulation, 1 + random_under(3));
    return simulation;
}

void record_measurement(const char *name, double value) {
    FOR_EACH(measurement, measurements) {
        if (strings_equal(measurement->name, name)) {
            PUSH(measurement->values, value);
            return;
        }
    }
    struct measurement measurement = {.name = copy_string(name)};
    PUSH(measurement.values, value);
    PUSH(measurements, measurement);
}

static int compare_values(const void *a, const void *b) {
    return COMPARE(*(const double *)a, *(const double *)b);
}

static int compare_measurements(const void *a, const void *b) {
    const struct measurement *left = a, *right = b;
    return strcmp(left->name, right->name);
}

static void print_measurements() {
    SORT(measurements, compare_measurements);
    FOR_EACH(measurement, measurements) {
        SORT(measurement->values, compare_values);
        const double *values = measurement->values.items;
        size_t count = measurement->values.count;
        print_message("%s: median %.2f, p99 %.2f, maximum %.2f (%zu samples)\n", measurement->name,
                      values[count / 2], values[count * 99 / 100], values[count - 1], count);
        free(measurement->name);
        RELEASE(measurement->values);
    }
    RELEASE(measurements);
}

void expect_that(bool condition, const char *format, ...) {
    if (condition || has_scenario_failed)
        return;
    has_scenario_failed = true;
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *message = vformat_string(format, arguments);
    va_end(arguments);
    print_error("seed %u: %s\n", current_seed, message);
}

static void run_property(void **state) {
    const struct property *property = *state;
    unsigned run_count = requested_run_count ? requested_run_count : property->default_run_count;
    unsigned failure_count = 0;
    for (current_seed = first_seed; current_seed < first_seed + run_count; current_seed++) {
        /* Neighbouring seeds would give correlated first values. */
        random_seed(current_seed * 2654435761U);
        has_scenario_failed = false;
        property->check();
        if (has_scenario_failed)
            failure_count++;
    }
    print_measurements();
    if (failure_count > 0)
        fail_msg("%u of %u scenarios failed", failure_count, run_count);
}

int run_properties(const struct property *properties, size_t count, int argc, char **argv) {
    if (argc > 1)
        requested_run_count = (unsigned)strtoul(argv[1], nullptr, 10);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    if (argc > 3)
        first_seed = (unsigned)strtoul(argv[3], nullptr, 10);
    AUTO_FREE struct CMUnitTest *tests = allocate_zeroed(count, sizeof(*tests));
    for (size_t i = 0; i < count; i++)
        tests[i] = (struct CMUnitTest){.name = properties[i].name,
                                       .test_func = run_property,
                                       .initial_state = (void *)&properties[i]};
    return _cmocka_run_group_tests("detector", tests, count, nullptr, nullptr);
}
