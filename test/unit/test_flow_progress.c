/* What two reads of a conntrack entry show about its backend. */
#include "support.h"

#include "health/flow_progress.h"

struct entry_state {
    uint64_t sent_count, received_count;
    bool is_unacknowledged;
    uint32_t timeout_seconds;
};

static struct flow make_flow(struct entry_state state) {
    return (struct flow){.id = 7,
                         .client_port = 40000,
                         .is_answered = true,
                         .is_established = true,
                         .has_unacknowledged_client_data = state.is_unacknowledged,
                         .timeout_seconds = state.timeout_seconds,
                         .client_packet_count = state.sent_count,
                         .backend_packet_count = state.received_count};
}

static enum flow_progress compare_reads(struct flow before, struct flow after,
                                        enum flow_side side) {
    flow_baselines baselines = {};
    struct flow same_id = before;
    same_id.client_port++;
    same_id.backend_packet_count += 1000;
    flow_baselines_add(&baselines, &same_id, side);
    flow_baselines_add(&baselines, &before, side);
    flow_baselines_sort(&baselines);
    enum flow_progress progress = flow_get_progress(&baselines, &after, side);
    RELEASE(baselines);
    return progress;
}

static void only_a_packet_from_the_backend_is_progress(void **state) {
    static const struct {
        const char *name;
        struct entry_state before, after;
        enum flow_progress expected;
    } cases[] = {
        {"idle", {5, 4, false, 86000}, {5, 4, false, 85999}, FLOW_SILENT},
        {"unanswered keepalive", {5, 4, false, 86000}, {6, 4, false, 86399}, FLOW_SILENT},
        {"answered keepalive", {5, 4, false, 86000}, {6, 5, false, 86399}, FLOW_RECEIVED},
        {"upload", {500, 40, true, 299}, {900, 80, true, 299}, FLOW_RECEIVED},
        {"request in flight", {5, 4, false, 86000}, {6, 4, true, 299}, FLOW_SILENT},
        {"retransmitted request", {6, 4, true, 299}, {7, 4, true, 299}, FLOW_STALLED},
        {"unanswered window probe", {6, 4, false, 299}, {7, 4, false, 299}, FLOW_SILENT},
        {"upload without counters", {0, 0, true, 299}, {0, 0, true, 299}, FLOW_SILENT},
        {"stall without counters", {0, 0, true, 299}, {0, 0, true, 298}, FLOW_STALLED},
        {"ACK without counters", {0, 0, true, 299}, {0, 0, false, 86399}, FLOW_RECEIVED},
    };
    FOR_EACH_IN(item, &cases[0], COUNT_OF(cases)) {
        enum flow_progress actual =
            compare_reads(make_flow(item->before), make_flow(item->after), SIDE_BACKEND);
        if (actual != item->expected)
            fail_msg("%s: expected %d, got %d", item->name, item->expected, actual);
    }
}

static void new_data_from_the_backend_is_progress_without_counters(void **state) {
    struct flow idle = make_flow((struct entry_state){}), receiving = idle;
    receiving.has_unacknowledged_backend_data = true;
    assert_int_equal(compare_reads(idle, receiving, SIDE_BACKEND), FLOW_RECEIVED);
    assert_int_equal(compare_reads(receiving, idle, SIDE_BACKEND), FLOW_SILENT);
}

static void a_new_answer_is_progress(void **state) {
    struct flow unanswered = {.id = 7, .client_packet_count = 1};
    assert_int_equal(compare_reads(unanswered, unanswered, SIDE_BACKEND), FLOW_SILENT);
    assert_int_equal(compare_reads(unanswered, make_flow((struct entry_state){}), SIDE_BACKEND),
                     FLOW_RECEIVED);
    struct flow closed = {.is_answered = true, .is_closed = true};
    assert_int_equal(compare_reads(unanswered, closed, SIDE_BACKEND), FLOW_SILENT);
    closed.is_assured = true;
    assert_int_equal(compare_reads(unanswered, closed, SIDE_BACKEND), FLOW_RECEIVED);
}

static void a_node_that_is_the_client_shows_progress_but_no_stall(void **state) {
    struct flow before = make_flow((struct entry_state){.sent_count = 5, .received_count = 4});
    before.has_unacknowledged_backend_data = true;
    struct flow after = before;
    after.backend_packet_count++;
    assert_int_equal(compare_reads(before, after, SIDE_CLIENT), FLOW_SILENT);
    after.client_packet_count++;
    assert_int_equal(compare_reads(before, after, SIDE_CLIENT), FLOW_RECEIVED);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_packet_from_the_backend_is_progress),
        cmocka_unit_test(new_data_from_the_backend_is_progress_without_counters),
        cmocka_unit_test(a_new_answer_is_progress),
        cmocka_unit_test(a_node_that_is_the_client_shows_progress_but_no_stall),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
