#include "support.h"

#include "kube/work_queue.h"

constexpr usec START = HOUR;

static struct work_queue make_queue(unsigned burst, usec interval, unsigned max_running) {
    return (struct work_queue){
        .rate_limit = {.burst = burst, .interval = interval},
        .retry_policy = {.initial_delay = SECOND, .max_delay = 8 * SECOND},
        .max_running = max_running,
    };
}

static struct work_item *start_item(struct work_queue *queue, usec now, const char *expected_key) {
    struct work_item *item = work_queue_peek(queue, now);
    assert_non_null(item);
    assert_string_equal(item->key, expected_key);
    work_queue_start(queue, item, now);
    return item;
}

static void test_keys_are_deduplicated_in_every_state(void **state) {
    AUTO(work_queue_clear) struct work_queue queue = make_queue(10, 0, 10);
    work_queue_add(&queue, "a");
    work_queue_add(&queue, "b");
    work_queue_add(&queue, "a");
    struct work_item *first = start_item(&queue, START, "a");
    work_queue_add(&queue, "a");
    work_queue_remove(&queue, start_item(&queue, START, "b"));
    assert_int_equal(work_queue_get_ready_time(&queue), NEVER);

    work_queue_retry(&queue, first, START);
    work_queue_add(&queue, "a");
    assert_int_equal(work_queue_get_ready_time(&queue), START + SECOND);
    work_queue_remove(&queue, first);
    assert_false(work_queue_contains(&queue, "a"));
    assert_null(work_queue_peek(&queue, START + HOUR));
}

static void test_rate_limit_allows_a_burst_and_then_paces(void **state) {
    AUTO(work_queue_clear) struct work_queue queue = make_queue(3, SECOND, 10);
    const usec expected_offsets[] = {0, 0, 0, SECOND, 2 * SECOND};
    /* The second round checks that idle time accumulates no more than the burst. */
    for (usec start = START; start <= 2 * START; start += START) {
        FOR_EACH_IN(offset, expected_offsets, COUNT_OF(expected_offsets)) {
            work_queue_add(&queue, "key");
            if (*offset)
                assert_null(work_queue_peek(&queue, start + *offset - 1));
            work_queue_remove(&queue, start_item(&queue, start + *offset, "key"));
        }
    }
}

static void test_item_removed_before_its_start_takes_no_token(void **state) {
    AUTO(work_queue_clear) struct work_queue queue = make_queue(1, MINUTE, 10);
    work_queue_add(&queue, "obsolete");
    work_queue_add(&queue, "needed");
    work_queue_remove(&queue, work_queue_peek(&queue, START));
    start_item(&queue, START, "needed");
}

static void test_backoff_is_per_key_and_resets_on_removal(void **state) {
    AUTO(work_queue_clear) struct work_queue queue = make_queue(10, 0, 10);
    const int expected_seconds[] = {1, 2, 4, 8, 8};
    usec now = START;
    work_queue_add(&queue, "a");
    FOR_EACH_IN(seconds, expected_seconds, COUNT_OF(expected_seconds)) {
        work_queue_retry(&queue, start_item(&queue, now, "a"), now);
        now += *seconds * SECOND;
        assert_int_equal(work_queue_get_ready_time(&queue), now);
    }
    work_queue_retry(&queue, start_item(&queue, now, "a"), now);
    work_queue_add(&queue, "b");
    work_queue_retry(&queue, start_item(&queue, now, "b"), now);
    work_queue_remove(&queue, start_item(&queue, now + SECOND, "b"));

    now += 8 * SECOND;
    work_queue_remove(&queue, start_item(&queue, now, "a"));
    work_queue_add(&queue, "a");
    work_queue_retry(&queue, start_item(&queue, now, "a"), now);
    assert_int_equal(work_queue_get_ready_time(&queue), now + SECOND);
}

static void test_concurrency_is_limited(void **state) {
    AUTO(work_queue_clear) struct work_queue queue = make_queue(10, 0, 2);
    work_queue_add(&queue, "a");
    work_queue_add(&queue, "b");
    work_queue_add(&queue, "c");
    struct work_item *first = start_item(&queue, START, "a");
    start_item(&queue, START, "b");
    assert_int_equal(work_queue_get_ready_time(&queue), NEVER);
    work_queue_remove(&queue, first);
    start_item(&queue, START, "c");
}

static void test_failing_keys_do_not_delay_a_new_key(void **state) {
    AUTO(work_queue_clear) struct work_queue queue = make_queue(1, 0, 4);
    for (int index = 0; index < 500; index++) {
        AUTO_FREE char *key = format_string("failing-%d", index);
        work_queue_add(&queue, key);
        work_queue_retry(&queue, start_item(&queue, START, key), START);
    }
    usec now = START + MINUTE;
    work_queue_add(&queue, "new-1");
    work_queue_remove(&queue, start_item(&queue, now, "new-1"));

    /* Retries that hang leave half of the concurrency to first attempts. */
    start_item(&queue, now, "failing-0");
    start_item(&queue, now, "failing-1");
    assert_null(work_queue_peek(&queue, now));
    work_queue_add(&queue, "new-2");
    start_item(&queue, now, "new-2");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keys_are_deduplicated_in_every_state),
        cmocka_unit_test(test_rate_limit_allows_a_burst_and_then_paces),
        cmocka_unit_test(test_item_removed_before_its_start_takes_no_token),
        cmocka_unit_test(test_backoff_is_per_key_and_resets_on_removal),
        cmocka_unit_test(test_concurrency_is_limited),
        cmocka_unit_test(test_failing_keys_do_not_delay_a_new_key),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
