/* The accounting of flows under races and sampling, and the selection of metric series. */
#include "support.h"

#include "traffic/cross_zone_backends.h"
#include "traffic/flow_table.h"
#include "traffic/series.h"

#include <libnetfilter_conntrack/libnetfilter_conntrack.h>
#include <unistd.h>

#define assert_increment(expression, connections, bytes)                                           \
    do {                                                                                           \
        struct flow_increment actual = (expression);                                               \
        assert_int_equal(actual.connection_count, connections);                                    \
        assert_int_equal(actual.byte_count, bytes);                                                \
    } while (0)

static struct flow_increment record_entry(struct flow_table *table, uint32_t id, uint64_t bytes) {
    return flow_table_record_entry(table, &(struct flow){.id = id, .byte_count = bytes});
}

static struct flow_increment record_deletion(struct flow_table *table, uint32_t id,
                                             uint64_t bytes) {
    return flow_table_record_deletion(table, &(struct flow){.id = id, .byte_count = bytes});
}

static void a_flow_counts_once_in_any_order_of_dumps_and_events(void **state) {
    struct flow_table table = {};
    flow_table_begin_dump(&table, 0);
    assert_increment(record_entry(&table, 1, 1000), 0, 0);
    flow_table_end_dump(&table, false);
    flow_table_begin_dump(&table, 0);
    assert_increment(record_entry(&table, 2, 1000), 0, 0);
    assert_increment(record_deletion(&table, 3, 1000), 0, 0);
    flow_table_end_dump(&table, true);
    assert_increment(record_deletion(&table, 1, 1500), 0, 500);

    flow_table_begin_dump(&table, 0);
    /* The event overtakes the dump, and then a later connection has the same key. */
    assert_increment(record_deletion(&table, 2, 1300), 0, 300);
    assert_increment(record_entry(&table, 2, 1200), 0, 0);
    assert_increment(record_deletion(&table, 2, 1300), 1, 1300);
    /* A dump repeats an entry. */
    assert_increment(record_entry(&table, 4, 700), 1, 700);
    assert_increment(record_entry(&table, 4, 700), 0, 0);
    flow_table_end_dump(&table, true);
    assert_int_equal(table.record_counts[FLOW_SAMPLED], 1);

    /* One dump skips it. Then its event is lost, and so is that of a later one with its key. */
    flow_table_begin_dump(&table, 0);
    flow_table_end_dump(&table, true);
    flow_table_begin_dump(&table, 0);
    assert_increment(record_entry(&table, 4, 900), 0, 200);
    assert_increment(record_entry(&table, 4, 60), 1, 60);
    flow_table_end_dump(&table, true);
    for (int i = 0; i < 2; i++) {
        flow_table_begin_dump(&table, 0);
        flow_table_end_dump(&table, true);
    }
    assert_null(table.records);
    flow_table_release(&table);
}

/* Dumps the IDs below `flow_count`, each with `byte_count`, and returns the sum. */
static struct flow_increment dump_flows(struct flow_table *table, usec now, uint32_t flow_count,
                                        uint64_t byte_count) {
    struct flow_increment sum = {};
    flow_table_begin_dump(table, now);
    for (uint32_t id = 0; id < flow_count; id++) {
        struct flow_increment increment = record_entry(table, id, byte_count);
        sum.connection_count += increment.connection_count;
        sum.byte_count += increment.byte_count;
        assert_true(table->record_counts[FLOW_SAMPLED] <= FLOW_CLASS_LIMIT);
        assert_true(table->record_counts[FLOW_LARGE] <= FLOW_CLASS_LIMIT);
    }
    flow_table_end_dump(table, true);
    return sum;
}

/* Consecutive IDs make each sample exact. */
static void changes_of_the_sampling_keep_the_sums(void **state) {
    constexpr uint32_t flow_count = 4 * FLOW_CLASS_LIMIT;
    constexpr uint32_t remaining_count = 1024;
    constexpr uint64_t size = 10'000'000;
    struct flow_table table = {};
    assert_increment(dump_flows(&table, 0, flow_count, size), 0, 0);
    assert_int_equal(sampling_get_interval(table.counted), 4);
    assert_true(sampling_get_threshold(table.counted) > size);
    assert_increment(dump_flows(&table, SECOND, flow_count, size + 5), 0, 5 * flow_count);

    /* Most flows end. The others are old, although a finer sampling sees them for the first time.
     */
    for (uint64_t step = 1; step <= 10; step++)
        assert_increment(
            dump_flows(&table, (usec)step * MIN_EVENT_WINDOW, remaining_count, size + 5 + step), 0,
            remaining_count);
    assert_memory_equal(&table.counted, &(struct sampling){}, sizeof(struct sampling));

    uint64_t connection_count = 0;
    for (uint32_t id = flow_count; id < 3 * flow_count; id++)
        connection_count += record_deletion(&table, id, 100).connection_count;
    assert_in_range(connection_count, 2 * flow_count - 16, 2 * flow_count + 16);
    assert_true(sampling_get_interval(table.counted) >= 8);
    flow_table_release(&table);
}

static void put_counters(struct nlmsghdr *message, uint16_t type, uint64_t byte_count) {
    struct nlattr *nest = mnl_attr_nest_start(message, type);
    mnl_attr_put_u64(message, CTA_COUNTERS_PACKETS, htobe64(1));
    mnl_attr_put_u64(message, CTA_COUNTERS_BYTES, htobe64(byte_count));
    mnl_attr_nest_end(message, nest);
}

static void the_filter_passes_sampled_and_large_flows(void **state) {
    static const struct {
        uint32_t status, id;
        uint64_t client_bytes, backend_bytes;
        bool passes;
    } cases[] = {
        {.status = IPS_DST_NAT, .id = 8, .passes = true},
        {.status = IPS_SRC_NAT, .id = 8, .client_bytes = 1 << 20},
        {.status = IPS_DST_NAT, .id = 4},
        {.status = IPS_DST_NAT, .id = 4, .client_bytes = 32767, .backend_bytes = 32767},
        {.status = IPS_DST_NAT, .id = 4, .client_bytes = 32768, .passes = true},
        {.status = IPS_DST_NAT, .id = 4, .client_bytes = 1, .backend_bytes = 32768, .passes = true},
        {.status = IPS_DST_NAT, .id = 4, .client_bytes = 1ULL << 32, .passes = true},
    };
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, fds), 0);
    assert_int_equal(
        sampling_attach_filter((struct sampling){.levels = {[FLOW_SAMPLED] = 3}}, fds[1]), 0);
    FOR_EACH_IN(item, cases, COUNT_OF(cases)) {
        struct request event;
        struct nlmsghdr *message =
            netlink_put_header(&event, NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE, AF_INET, 0);
        mnl_attr_put_u32(message, CTA_ID, htonl(item->id));
        mnl_attr_put_u32(message, CTA_STATUS, htonl(item->status));
        if (item->client_bytes) {
            put_counters(message, CTA_COUNTERS_ORIG, item->client_bytes);
            put_counters(message, CTA_COUNTERS_REPLY, item->backend_bytes);
        }
        assert_true(send(fds[0], message, message->nlmsg_len, 0) > 0);
        assert_int_equal(recv(fds[1], &event, sizeof(event), 0) > 0, item->passes);
    }
    close(fds[0]);
    close(fds[1]);
}

static void a_removed_backend_keeps_its_zone_while_in_use(void **state) {
    struct cross_zone_backends backends = {};
    const struct address address = {.bytes = {1}};
    assert_false(cross_zone_backends_record_use(&backends, &address, BACKEND_UNLISTED));
    assert_true(cross_zone_backends_record_use(&backends, &address, BACKEND_CROSS_ZONE));
    for (int i = 0; i < 3; i++) {
        cross_zone_backends_remove_unused(&backends);
        assert_true(cross_zone_backends_record_use(&backends, &address, BACKEND_UNLISTED));
    }
    assert_false(cross_zone_backends_record_use(&backends, &address, BACKEND_SAME_ZONE));
    assert_false(cross_zone_backends_record_use(&backends, &address, BACKEND_UNLISTED));
    assert_true(cross_zone_backends_record_use(&backends, &address, BACKEND_CROSS_ZONE));
    cross_zone_backends_remove_unused(&backends);
    cross_zone_backends_remove_unused(&backends);
    assert_null(backends.table);
}

static void add_bytes(struct service_stats *stats, const char *key, enum measure measure,
                      uint64_t byte_count) {
    struct traffic_counts counts = {};
    counts.values[measure] = byte_count;
    service_stats_add(stats, key, &counts);
}

static void series_are_bounded_stable_and_add_up(void **state) {
    constexpr usec scrape_interval = 30 * SECOND;
    constexpr usec new_service_time = 20 * MINUTE;
    struct service_stats stats = {};
    struct traffic_counts other = {};
    uint64_t expected_sum = 0;
    unsigned selection_count = 0;
    random_seed(1);
    service_stats_end_interval(&stats, SECOND);
    usec now = SECOND;
    while (now < 40 * MINUTE) {
        now += scrape_interval;
        /* Similar Services, whose order changes all the time. */
        for (unsigned index = 0; index < 3 * SERIES_SERVICE_LIMIT; index++) {
            AUTO_FREE char *key = format_string("default/%u", index);
            uint64_t byte_count = 1000 + random_under(900);
            add_bytes(&stats, key, MEASURE_BYTES, byte_count);
            expected_sum += byte_count;
        }
        if (now > new_service_time)
            add_bytes(&stats, "default/new-service", MEASURE_CROSS_ZONE_BYTES, 30);
        service_stats_end_interval(&stats, now);
        series_update(&stats, &other, now);

        unsigned selected_count = 0;
        uint64_t sum = other.values[MEASURE_BYTES];
        FOR_EACH_HASHED(service, stats.services) {
            sum += service->series.counts.values[MEASURE_BYTES];
            if (service->series.is_selected)
                selected_count++;
            if (service->series.selection_time == now)
                selection_count++;
        }
        assert_int_equal(selected_count, SERIES_SERVICE_LIMIT);
        if (now > 2 * scrape_interval + MAX_SCRAPE_INTERVAL)
            assert_int_equal(sum, expected_sum);
    }
    assert_int_equal(selection_count, SERIES_SERVICE_LIMIT + 1);
    struct service_traffic *new_service;
    HASH_FIND_STR(stats.services, "default/new-service", new_service);
    assert_true(new_service && new_service->rates[MEASURE_CROSS_ZONE_BYTES] == 1);
    assert_int_equal(other.values[MEASURE_CROSS_ZONE_BYTES], 0);

    service_stats_end_interval(&stats, now + SERVICE_IDLE_TIMEOUT);
    assert_null(stats.services);
}

static void every_scraper_reads_the_initial_value_of_a_series(void **state) {
    struct service_stats stats = {};
    struct traffic_counts other = {};
    add_bytes(&stats, "default/web", MEASURE_BYTES, 700);
    service_stats_end_interval(&stats, SECOND);
    const uint64_t *byte_count = &stats.services->series.counts.values[MEASURE_BYTES];
    for (usec delay = 0; delay <= 2 * MINUTE; delay += 30 * SECOND) {
        series_update(&stats, &other, HOUR + delay);
        assert_true(stats.services->series.is_selected);
        assert_int_equal(*byte_count, 0);
    }
    series_update(&stats, &other, HOUR + 2 * MINUTE + SECOND);
    assert_int_equal(*byte_count, 700);
    assert_int_equal(other.values[MEASURE_BYTES], 0);
    service_stats_release(&stats);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flow_counts_once_in_any_order_of_dumps_and_events),
        cmocka_unit_test(changes_of_the_sampling_keep_the_sums),
        cmocka_unit_test(the_filter_passes_sampled_and_large_flows),
        cmocka_unit_test(a_removed_backend_keeps_its_zone_while_in_use),
        cmocka_unit_test(series_are_bounded_stable_and_add_up),
        cmocka_unit_test(every_scraper_reads_the_initial_value_of_a_series),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
