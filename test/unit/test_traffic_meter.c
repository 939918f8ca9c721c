/* The meter and its metrics on the event loop. Socket pairs replace the two netlink sockets. */
#include "support.h"

#include "server/traffic_metrics.h"
#include "traffic/series.h"

#include <libnetfilter_conntrack/libnetfilter_conntrack.h>
#include <unistd.h>

struct fixture {
    struct traffic_meter meter;
    int event_fd, dump_fd; /* the kernel's ends */
    unsigned backlog_count;
    uint32_t next_id;
};

/* Replaces libmnl's function, which rejects a sender that has no netlink address. */
ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t size) {
    return recv(mnl_socket_get_fd(socket), buffer, size, 0);
}

static void send_flow(int fd, uint32_t id, uint64_t byte_count) {
    struct request request;
    struct nlmsghdr *message = netlink_put_header(&request, NFNL_SUBSYS_CTNETLINK,
                                                  IPCTNL_MSG_CT_NEW, AF_INET, NLM_F_MULTI);
    FOR_EACH_IN(type, ((const uint16_t[]){CTA_TUPLE_ORIG, CTA_TUPLE_REPLY}), 2) {
        struct nlattr *tuple = mnl_attr_nest_start(message, *type);
        struct nlattr *addresses = mnl_attr_nest_start(message, CTA_TUPLE_IP);
        mnl_attr_put_u32(message, CTA_IP_V4_SRC, 1);
        mnl_attr_put_u32(message, CTA_IP_V4_DST, 2);
        mnl_attr_nest_end(message, addresses);
        mnl_attr_nest_end(message, tuple);
    }
    mnl_attr_put_u32(message, CTA_ID, htonl(id));
    mnl_attr_put_u32(message, CTA_STATUS, htonl(IPS_DST_NAT));
    struct nlattr *counters = mnl_attr_nest_start(message, CTA_COUNTERS_ORIG);
    mnl_attr_put_u64(message, CTA_COUNTERS_BYTES, htobe64(byte_count));
    mnl_attr_nest_end(message, counters);
    assert_true(send(fd, message, message->nlmsg_len, 0) > 0);
}

/* A socket pair queues only a few hundred messages, so reading one event sends the next. */
static struct flow_attribution attribute_flow(void *context, const struct flow *flow) {
    struct fixture *fixture = context;
    if (fixture->backlog_count > 0) {
        fixture->backlog_count--;
        send_flow(fixture->event_fd, fixture->next_id++, 1000);
    }
    return (struct flow_attribution){.service_key = "default/web"};
}

static struct mnl_socket *open_socket_pair(int *peer_fd) {
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), 0);
    *peer_fd = fds[1];
    return mnl_socket_fdopen(fds[0]);
}

static void request_measurement(struct fixture *fixture) {
    assert_int_equal(traffic_meter_request(&fixture->meter, CONSUMER_METRICS, &(struct error){}),
                     0);
}

static int set_up_fixture(void **state) {
    struct fixture *fixture = NEW(struct fixture);
    fixture->meter = (struct traffic_meter){.attribute_flow = attribute_flow, .context = fixture};
    fixture->meter.deletions.socket = open_socket_pair(&fixture->event_fd);
    fixture->meter.dump.socket = open_socket_pair(&fixture->dump_fd);
    fixture->next_id = 100;
    request_measurement(fixture);
    *state = fixture;
    return 0;
}

static int tear_down_fixture(void **state) {
    struct fixture *fixture = *state;
    close(fixture->event_fd);
    close(fixture->dump_fd);
    traffic_meter_close(&fixture->meter);
    free(fixture);
    return 0;
}

static void run_loop_iteration() {
    assert_true(sd_event_run(loop_get_default(), 10 * SECOND) > 0);
}

static void start_dump(struct fixture *fixture) {
    timer_start_after(&fixture->meter.measurement.dump_timer, 0);
    while (!async_dump_is_running(&fixture->meter.dump))
        run_loop_iteration();
}

/* The dump has one entry, whose counter is `byte_count`. */
static void finish_dump(struct fixture *fixture, uint64_t byte_count) {
    send_flow(fixture->dump_fd, 1, byte_count);
    struct {
        struct nlmsghdr header;
        int result;
    } done = {.header = {.nlmsg_len = sizeof(done), .nlmsg_type = NLMSG_DONE}};
    assert_true(send(fixture->dump_fd, &done, sizeof(done), 0) > 0);
    while (fixture->meter.measurement.flows.is_dumping) {
        request_measurement(fixture);
        run_loop_iteration();
    }
}

static void events_queued_during_the_first_dump_do_not_count(void **state) {
    struct fixture *fixture = *state;
    start_dump(fixture);
    fixture->backlog_count = 20000;
    send_flow(fixture->event_fd, 2, 1000);
    finish_dump(fixture, 500);
    start_dump(fixture);
    send_flow(fixture->event_fd, 3, 70);
    finish_dump(fixture, 500);
    assert_int_equal(fixture->backlog_count, 0);
    const struct traffic_counts *totals = &fixture->meter.measurement.stats.services->totals;
    assert_int_equal(totals->values[MEASURE_NEW_CONNECTIONS], 1);
    assert_int_equal(totals->values[MEASURE_BYTES], 70);
}

static void the_cooldown_is_bounded_and_excludes_other_work(void **state) {
    constexpr usec other_cpu_time = 100 * MILLISECOND;
    struct fixture *fixture = *state;
    struct measurement *measurement = &fixture->meter.measurement;
    start_dump(fixture);
    finish_dump(fixture, 500);
    start_dump(fixture);
    usec end_cpu_time = get_cpu_time() + other_cpu_time;
    while (get_cpu_time() < end_cpu_time)
        continue;
    finish_dump(fixture, 500);
    assert_in_range(measurement->dump_cpu_time, 1, other_cpu_time - 1);

    measurement->dump_cpu_time = 10 * SECOND;
    request_measurement(fixture);
    uint64_t due_time;
    assert_true(sd_event_source_get_time(measurement->dump_timer.source, &due_time) >= 0);
    assert_int_equal(due_time, measurement->dump_end_time + MINUTE);
}

static bool is_in_metrics(struct fixture *fixture, const char *text) {
    struct http_reply reply = {};
    traffic_metrics_handle_request(&fixture->meter, &reply);
    assert_int_equal(reply.status, 200);
    bool is_found = strstr(reply.body.items, text);
    RELEASE(reply.body);
    return is_found;
}

static void series_are_selected_only_once_there_are_rates(void **state) {
    struct fixture *fixture = *state;
    start_dump(fixture);
    finish_dump(fixture, 500);
    assert_false(is_in_metrics(fixture, "default/web"));
    assert_false(is_in_metrics(fixture, "service_open_connections{"));
    start_dump(fixture);
    send_flow(fixture->event_fd, 2, 70);
    finish_dump(fixture, 800);
    assert_true(is_in_metrics(fixture, "open_connections{service_name=\"default/web\"} 1\n"));
    fixture->meter.measurement.stats.services->series.selection_time -= 2 * MAX_SCRAPE_INTERVAL;
    assert_true(is_in_metrics(fixture, "connections_total{service_name=\"default/web\"} 1\n"));
    assert_true(is_in_metrics(fixture, "service_bytes_total{service_name=\"default/web\"} 370\n"));
    assert_true(is_in_metrics(fixture, "zone_bytes_total{service_name=\"default/web\"} 0\n"));
}

#define METER_TEST(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, set_up_fixture, tear_down_fixture)

int main() {
    const struct CMUnitTest tests[] = {
        METER_TEST(events_queued_during_the_first_dump_do_not_count),
        METER_TEST(the_cooldown_is_bounded_and_excludes_other_work),
        METER_TEST(series_are_selected_only_once_there_are_rates),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
