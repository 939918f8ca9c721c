#include "support.h"

#include "drain/pool.h"
#include "drain/schedule.h"

#include <math.h>

constexpr usec START = 1000 * SECOND;

static struct drain_schedule make_schedule(usec drain, usec drain_idle,
                                           struct drained_connection connection) {
    struct active_shift shift = {
        .drain = drain, .drain_idle = drain_idle, .drain_started_at = START};
    struct drain_schedule schedule = NO_DRAIN;
    drain_schedule_add_shift(&schedule, &shift, connection);
    return schedule;
}

static uint16_t get_random_offset() {
    return (uint16_t)random_under(UINT16_MAX + 1);
}

static void resets_are_spread_before_the_deadline(void **state) {
    static const struct {
        usec drain, spread;
    } cases[] = {{.drain = SECOND, .spread = SECOND / 10},
                 {.drain = 30 * SECOND, .spread = 3 * SECOND},
                 {.drain = 72 * HOUR, .spread = 10 * SECOND}};
    random_seed(1);
    FOR_EACH_IN(item, cases, COUNT_OF(cases)) {
        unsigned histogram[10] = {};
        usec deadline = START + item->drain, first = deadline - item->spread;
        for (int index = 0; index < 9000; index++) {
            struct drained_connection connection = {
                .first_seen_at = START, .offset = get_random_offset(), .is_direct = index % 2 == 1};
            usec reset_at = make_schedule(item->drain, NEVER, connection).reset_at;
            assert_in_range(reset_at, first, deadline - 1);
            histogram[(reset_at - first) * 10 / item->spread]++;
        }
        FOR_EACH_IN(count, histogram, COUNT_OF(histogram) - 1)
            assert_in_range(*count, 850, 1150);
    }
}

static void a_late_direct_connection_gets_its_own_drain(void **state) {
    struct drained_connection connection = {.first_seen_at = START + 27 * SECOND,
                                            .is_direct = true};
    assert_int_equal(make_schedule(30 * SECOND, NEVER, connection).reset_at, START + 27 * SECOND);
    connection.first_seen_at = START + 28 * SECOND;
    assert_int_equal(make_schedule(30 * SECOND, NEVER, connection).reset_at, START + 55 * SECOND);
    assert_in_range(make_schedule(0, NEVER, connection).reset_at - connection.first_seen_at,
                    MIN_LATE_DRAIN * 9 / 10, MIN_LATE_DRAIN);
    connection.first_seen_at = START + 20 * MILLISECOND;
    assert_int_equal(make_schedule(0, NEVER, connection).reset_at, START);
}

static void the_earliest_times_of_overlapping_shifts_apply(void **state) {
    struct drained_connection connection = {.first_seen_at = START};
    struct drain_schedule schedule = make_schedule(10 * SECOND, NEVER, connection);
    drain_schedule_add_shift(
        &schedule, &(struct active_shift){.drain = NEVER, .drain_idle = SECOND}, connection);
    drain_schedule_add_shift(&schedule, &(struct active_shift){.drain = NEVER, .drain_idle = NEVER},
                             connection);
    assert_int_equal(schedule.reset_at, START + 9 * SECOND);
    assert_int_equal(schedule.idle_timeout, SECOND);
}

/* A client that sends a request at START, and then after each response and pause. */
struct periodic_client {
    usec response_time, pause;
};

static struct activity get_activity(struct periodic_client client, usec now) {
    usec phase = (now - START) % (client.response_time + client.pause);
    if (phase < client.response_time)
        return (struct activity){.last_sender = LAST_SENDER_CLIENT};
    return (struct activity){.last_sender = LAST_SENDER_BACKEND,
                             .idle_time = phase - client.response_time};
}

static void only_a_pause_ends_a_connection_before_the_deadline(void **state) {
    random_seed(2);
    for (int index = 0; index < 2000; index++) {
        struct periodic_client client = {.response_time = (1 + random_under(20'000)) * MILLISECOND,
                                         .pause = random_under(4000) * MILLISECOND};
        struct drain_schedule schedule = make_schedule(
            MINUTE, 2 * SECOND,
            (struct drained_connection){.first_seen_at = START, .offset = get_random_offset()});
        usec now = START;
        while (drain_get_action(schedule, get_activity(client, now), now) == DRAIN_KEEP)
            now = drain_get_next_check_time(schedule, get_activity(client, now), 1, now);
        if (client.pause <= 2 * SECOND)
            assert_int_equal(now, schedule.reset_at);
        else if (client.pause > 2020 * MILLISECOND)
            assert_in_range(now - START - client.response_time, 2 * SECOND, 2020 * MILLISECOND);
    }
}

static void idle_checks_have_a_bounded_rate(void **state) {
    struct drain_schedule schedule = make_schedule(NEVER, SECOND, (struct drained_connection){});
    assert_int_equal(drain_get_action(schedule, (struct activity){}, START + HOUR), DRAIN_KEEP);
    assert_int_equal(drain_get_next_check_time(schedule, (struct activity){}, 100'000, START),
                     START + 20 * SECOND);
}

constexpr uint32_t MAX_POOL_SIZE = 1000;
constexpr double MAX_DEVIATION = 0.1001;
constexpr int ROUND_COUNT = 40;
constexpr uint32_t ZONE_COUNT = 3;
constexpr uint32_t TARGET = 0;
constexpr uint32_t DISCONNECTED = ZONE_COUNT;
static const char *const zones[ZONE_COUNT] = {"target", "a", "c"};

struct pool_simulation {
    uint32_t size, idle_count; /* the first connections are idle, and the others busy */
    uint32_t endpoint_counts[ZONE_COUNT];
    bool avoids_target;       /* the client ignores the weights */
    unsigned reconnect_delay; /* the mean number of rounds that a reconnect misses */

    struct pool pool;
    uint32_t connection_zones[MAX_POOL_SIZE];
    uint32_t busy_reset_count;
};

static uint32_t pick_zone(const struct pool_simulation *simulation, bool avoids_target) {
    const uint32_t *counts = simulation->endpoint_counts;
    uint32_t first = avoids_target ? counts[TARGET] : 0;
    uint32_t endpoint = first + random_under(counts[0] + counts[1] + counts[2] - first), zone = 0;
    for (; endpoint >= counts[zone]; zone++)
        endpoint -= counts[zone];
    return zone;
}

static struct pool_group *get_group(struct pool_simulation *simulation, uint32_t zone) {
    return pool_find_or_add_group(&simulation->pool, zones[zone], zone == TARGET);
}

static void reconnect(struct pool_simulation *simulation, uint32_t index) {
    if (simulation->connection_zones[index] == DISCONNECTED)
        simulation->connection_zones[index] = pick_zone(simulation, simulation->avoids_target);
}

static void run_round(struct pool_simulation *simulation, double progress) {
    for (uint32_t zone = 0; zone < ZONE_COUNT; zone++)
        get_group(simulation, zone)->weight = simulation->endpoint_counts[zone];
    for (uint32_t index = 0; index < simulation->size; index++) {
        if (!random_under(simulation->reconnect_delay + 1))
            reconnect(simulation, index);
        if (simulation->connection_zones[index] == DISCONNECTED)
            continue;
        struct pool_group *group = get_group(simulation, simulation->connection_zones[index]);
        group->connection_count++;
        PUSH(group->candidates, (struct connection_key){.reply.destination.port = (uint16_t)index});
    }
    pool_plan_round(&simulation->pool, progress);
    for (const struct connection_key *key = pool_get_next_candidate(&simulation->pool); key;
         key = pool_get_next_candidate(&simulation->pool)) {
        uint32_t index = key->reply.destination.port;
        bool is_idle = index < simulation->idle_count;
        struct activity activity = {
            .last_sender = is_idle ? LAST_SENDER_BACKEND : LAST_SENDER_CLIENT, .idle_time = SECOND};
        if (!pool_select_candidate(&simulation->pool, activity))
            continue;
        simulation->connection_zones[index] = DISCONNECTED;
        if (!is_idle)
            simulation->busy_reset_count++;
    }
    pool_clear_round(&simulation->pool);
}

/* Starts with the connections that a shift leaves. */
static void run_rounds(struct pool_simulation *simulation, int round_count) {
    simulation->pool.rounding = random_under(1000) / 1000.0;
    for (uint32_t index = 0; index < simulation->size; index++)
        simulation->connection_zones[index] = pick_zone(simulation, true);
    for (int round = 0; round < round_count; round++)
        run_round(simulation, (double)round / ROUND_COUNT);
    for (uint32_t index = 0; index < simulation->size; index++)
        reconnect(simulation, index);
}

static double get_share(const struct pool_simulation *simulation, uint32_t zone) {
    uint32_t count = 0;
    FOR_EACH_IN(connection_zone, simulation->connection_zones, simulation->size)
        if (*connection_zone == zone)
            count++;
    return (double)count / simulation->size;
}

/* From equal shares. */
static double get_max_deviation(const struct pool_simulation *simulation) {
    double deviation = 0;
    for (uint32_t zone = 0; zone < ZONE_COUNT; zone++)
        deviation = fmax(deviation, fabs(get_share(simulation, zone) - 1.0 / ZONE_COUNT));
    return deviation;
}

static void pools_end_within_ten_points_of_even(void **state) {
    static const uint32_t sizes[] = {20, 30, 30, 30, 100};
    for (unsigned seed = 0; seed < 1000; seed++) {
        random_seed(seed);
        uint32_t size = seed % 100 ? sizes[seed % COUNT_OF(sizes)] : MAX_POOL_SIZE;
        struct pool_simulation simulation = {
            .size = size, .idle_count = random_under(3) * size / 2, .endpoint_counts = {2, 2, 2}};
        run_rounds(&simulation, ROUND_COUNT);
        if (get_max_deviation(&simulation) > MAX_DEVIATION)
            fail_msg("seed %u: %u connections deviate by %.2f", seed, size,
                     get_max_deviation(&simulation));
    }
}

static void pools_that_reconnect_late_are_corrected(void **state) {
    unsigned uneven_count = 0;
    random_seed(7);
    for (int run = 0; run < 1000; run++) {
        struct pool_simulation simulation = {
            .size = 30, .idle_count = 30, .endpoint_counts = {1, 1, 1}, .reconnect_delay = 3};
        run_rounds(&simulation, ROUND_COUNT);
        if (get_max_deviation(&simulation) > MAX_DEVIATION)
            uneven_count++;
    }
    assert_int_equal(uneven_count, 0);
}

static void a_small_target_gets_its_share(void **state) {
    random_seed(3);
    struct pool_simulation simulation = {.size = 1000, .endpoint_counts = {1, 25, 24}};
    run_rounds(&simulation, ROUND_COUNT);
    assert_float_equal(get_share(&simulation, TARGET), 0.02, 0.005);
}

static void single_connections_are_even_across_nodes(void **state) {
    double share_sum = 0;
    random_seed(4);
    for (int node = 0; node < 900; node++) {
        struct pool_simulation simulation = {.size = 1, .endpoint_counts = {1, 1, 1}};
        run_rounds(&simulation, ROUND_COUNT);
        share_sum += get_share(&simulation, TARGET);
    }
    assert_float_equal(share_sum, 300, 45);
}

static void idle_connections_are_reset_first_and_gradually(void **state) {
    random_seed(5);
    struct pool_simulation simulation = {
        .size = 900, .idle_count = 450, .endpoint_counts = {1, 1, 1}};
    run_rounds(&simulation, ROUND_COUNT / 4);
    assert_float_equal(get_share(&simulation, TARGET), 0.17, 0.05);
    assert_int_equal(simulation.busy_reset_count, 0);
}

static void resets_are_bounded(void **state) {
    random_seed(6);
    struct pool_simulation unusable = {.size = 100, .endpoint_counts = {0, 1, 1}};
    run_rounds(&unusable, ROUND_COUNT);
    assert_int_equal(unusable.pool.reset_count, 0);

    struct pool_simulation avoiding = {
        .size = 100, .endpoint_counts = {1, 1, 1}, .avoids_target = true};
    run_rounds(&avoiding, ROUND_COUNT);
    assert_int_equal(avoiding.pool.reset_count, 316);

    struct pool_simulation late = {.size = 100, .endpoint_counts = {1, 1, 1}};
    run_rounds(&late, 0);
    run_round(&late, 1);
    assert_int_equal(late.pool.reset_count, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resets_are_spread_before_the_deadline),
        cmocka_unit_test(a_late_direct_connection_gets_its_own_drain),
        cmocka_unit_test(the_earliest_times_of_overlapping_shifts_apply),
        cmocka_unit_test(only_a_pause_ends_a_connection_before_the_deadline),
        cmocka_unit_test(idle_checks_have_a_bounded_rate),
        cmocka_unit_test(pools_end_within_ten_points_of_even),
        cmocka_unit_test(pools_that_reconnect_late_are_corrected),
        cmocka_unit_test(a_small_target_gets_its_share),
        cmocka_unit_test(single_connections_are_even_across_nodes),
        cmocka_unit_test(idle_connections_are_reset_first_and_gradually),
        cmocka_unit_test(resets_are_bounded),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
