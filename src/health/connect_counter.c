#include "health/connect_counter.h"

#include "base/intern.h"

#include <sys/param.h>

constexpr usec BUCKET_DURATION = 5 * SECOND;
constexpr usec SHORT_WINDOW_DURATION = 2 * BUCKET_DURATION;
constexpr usec LONG_WINDOW_DURATION = MINUTE;
/* In one bucket. Further failures share an entry without a node, which no target covers. */
constexpr uint32_t MAX_FAILURE_ENTRY_COUNT = 512;
constexpr uint32_t MAX_STREAK_COUNT = 4096;
/* A constant failure rate rarely produces both of these streaks, whatever its value. */
constexpr uint64_t MIN_ANSWERED_STREAK = 20;
constexpr uint64_t MIN_FAILED_STREAK = 10;
/* Longer than the sampler delays any result, so that their order cannot produce a streak. */
constexpr usec MIN_FAILED_STREAK_DURATION = 2 * SECOND;

/* The latest consecutive samples of a frontend with the same result. One of the counts is 0. */
struct frontend_streak {
    struct frontend frontend;
    uint64_t answered_count, failed_count;
    usec answer_time;
    UT_hash_handle hh;
};

static void release_bucket(struct connect_bucket *bucket) {
    FOR_EACH(entry, bucket->failures)
        intern_release(entry->node);
    RELEASE(bucket->failures);
}

static void start_bucket(struct connect_counter *counter, usec now) {
    counter->newest_index = (counter->newest_index + 1) % CONNECT_BUCKET_COUNT;
    struct connect_bucket *bucket = &counter->buckets[counter->newest_index];
    release_bucket(bucket);
    *bucket = (struct connect_bucket){.start_time = now};
}

static struct connect_failures *ensure_failures(struct connect_bucket *bucket, const char *node,
                                                struct frontend frontend) {
    FOR_EACH(entry, bucket->failures)
        if (compare_frontends(&entry->frontend, &frontend) == 0 && strings_equal(entry->node, node))
            return entry;
    if (bucket->failures.count == MAX_FAILURE_ENTRY_COUNT - 1)
        PUSH(bucket->failures, (struct connect_failures){.node = intern_string("")});
    if (bucket->failures.count < MAX_FAILURE_ENTRY_COUNT)
        PUSH(bucket->failures,
             (struct connect_failures){.node = intern_string(node), .frontend = frontend});
    return &bucket->failures.items[bucket->failures.count - 1];
}

static struct frontend_streak *find_streak(const struct connect_counter *counter,
                                           const struct frontend *frontend) {
    struct frontend_streak *streak;
    HASH_FIND(hh, counter->streaks, frontend, sizeof(*frontend), streak);
    return streak;
}

static void remove_streak(struct connect_counter *counter, struct frontend_streak *streak) {
    UNHASH(counter->streaks, streak);
    free(streak);
}

static void update_streak(struct connect_counter *counter, const struct weighted_connect *connect,
                          usec now) {
    struct frontend_streak *streak = find_streak(counter, &connect->frontend);
    if (!streak) {
        if (HASH_COUNT(counter->streaks) == MAX_STREAK_COUNT)
            remove_streak(counter, counter->streaks);
        streak = NEW(struct frontend_streak);
        streak->frontend = connect->frontend;
        HASH_ADD(hh, counter->streaks, frontend, sizeof(streak->frontend), streak);
    }
    if (connect->has_failed) {
        streak->failed_count++;
        streak->answered_count = 0;
    } else {
        streak->answered_count++;
        streak->failed_count = 0;
        streak->answer_time = now;
    }
}

void connect_counter_record(struct connect_counter *counter, const struct weighted_connect *connect,
                            const char *failed_node, usec now) {
    assert(connect->has_failed || !failed_node);
    if (now - counter->buckets[counter->newest_index].start_time >= BUCKET_DURATION)
        start_bucket(counter, now);
    struct connect_bucket *bucket = &counter->buckets[counter->newest_index];
    int64_t weight = connect->weight;
    bucket->total += weight;
    if (failed_node)
        connect_counts_add(&ensure_failures(bucket, failed_node, connect->frontend)->counts,
                           (struct connect_counts){.failed = weight, .variance = weight * weight});
    update_streak(counter, connect, now);
}

struct connect_baseline *connect_counter_find_baseline(const struct connect_counter *counter,
                                                       const char *shift_name) {
    struct connect_baseline *baseline;
    HASH_FIND_STR(counter->baselines, shift_name, baseline);
    return baseline;
}

/* Failures are copied with their nodes, because a selector's nodes may be known only later. */
void connect_counter_add_baseline(struct connect_counter *counter, const char *shift_name,
                                  int64_t shift_created, usec now) {
    assert(!connect_counter_find_baseline(counter, shift_name));
    struct connect_baseline *baseline = NEW(struct connect_baseline);
    *baseline = (struct connect_baseline){
        .shift_name = copy_string(shift_name), .shift_created = shift_created, .start_time = now};
    FOR_EACH_IN(bucket, &counter->buckets[0], CONNECT_BUCKET_COUNT) {
        if (bucket->start_time < now - LONG_WINDOW_DURATION)
            continue;
        baseline->before.total += bucket->total;
        FOR_EACH(entry, bucket->failures) {
            struct connect_failures copy = *entry;
            copy.node = intern_string(entry->node);
            PUSH(baseline->before.failures, copy);
        }
    }
    FOR_EACH_HASHED(streak, counter->streaks)
        if (streak->answered_count >= MIN_ANSWERED_STREAK)
            PUSH(baseline->healthy_frontends, streak->frontend);
    frontends_sort_unique(&baseline->healthy_frontends);
    HASH_ADD_STR(counter->baselines, shift_name, baseline);
    start_bucket(counter, now);
}

void connect_counter_remove_baseline(struct connect_counter *counter,
                                     struct connect_baseline *baseline) {
    UNHASH(counter->baselines, baseline);
    release_bucket(&baseline->before);
    RELEASE(baseline->healthy_frontends);
    free(baseline->shift_name);
    free(baseline);
}

static struct connect_counts sum_bucket(const struct connect_bucket *bucket,
                                        struct node_predicate is_in_target) {
    struct connect_counts sum = {.total = bucket->total};
    FOR_EACH(entry, bucket->failures)
        if (!is_in_target.function(is_in_target.context, entry->node))
            connect_counts_add(&sum, entry->counts);
    return sum;
}

/* A frontend that fails on both sides of the target would seem to fail more once its connects have
 * moved, so its failures in the target count too. */
static struct connect_counts sum_baseline(const struct connect_bucket *before,
                                          struct node_predicate is_in_target) {
    frontend_vector frontends = {};
    FOR_EACH(entry, before->failures)
        if (!is_in_target.function(is_in_target.context, entry->node))
            PUSH(frontends, entry->frontend);
    frontends_sort_unique(&frontends);
    struct connect_counts sum = {.total = before->total};
    FOR_EACH(entry, before->failures)
        if (frontends_find(&frontends, &entry->frontend))
            connect_counts_add(&sum, entry->counts);
    RELEASE(frontends);
    return sum;
}

static usec get_window_start(const struct connect_baseline *baseline, enum connect_window window,
                             usec now) {
    usec duration = window == WINDOW_SHORT ? SHORT_WINDOW_DURATION : LONG_WINDOW_DURATION;
    return MAX(baseline->start_time, now - duration);
}

struct connect_counts connect_counter_sum_window(const struct connect_counter *counter,
                                                 const struct connect_baseline *baseline,
                                                 enum connect_window window,
                                                 struct node_predicate is_in_target, usec now) {
    if (window == WINDOW_BEFORE)
        return sum_baseline(&baseline->before, is_in_target);
    struct connect_counts sum = {};
    FOR_EACH_IN(bucket, &counter->buckets[0], CONNECT_BUCKET_COUNT)
        if (bucket->start_time >= get_window_start(baseline, window, now))
            connect_counts_add(&sum, sum_bucket(bucket, is_in_target));
    return sum;
}

static bool is_failing(const struct frontend_streak *streak, usec now) {
    return streak && streak->failed_count >= MIN_FAILED_STREAK &&
           now - streak->answer_time >= MIN_FAILED_STREAK_DURATION;
}

frontend_vector connect_counter_list_failing(const struct connect_counter *counter,
                                             const struct connect_baseline *baseline,
                                             struct node_predicate is_in_target, usec now) {
    frontend_vector frontends = {};
    FOR_EACH_IN(bucket, &counter->buckets[0], CONNECT_BUCKET_COUNT) {
        if (bucket->start_time < get_window_start(baseline, WINDOW_LONG, now))
            continue;
        FOR_EACH(entry, bucket->failures)
            if (is_failing(find_streak(counter, &entry->frontend), now) &&
                frontends_find(&baseline->healthy_frontends, &entry->frontend) &&
                !is_in_target.function(is_in_target.context, entry->node))
                PUSH(frontends, entry->frontend);
    }
    frontends_sort_unique(&frontends);
    return frontends;
}

void connect_counter_release(struct connect_counter *counter) {
    FOR_EACH_IN(bucket, &counter->buckets[0], CONNECT_BUCKET_COUNT)
        release_bucket(bucket);
    FOR_EACH_HASHED(streak, counter->streaks)
        remove_streak(counter, streak);
    FOR_EACH_HASHED(baseline, counter->baselines)
        connect_counter_remove_baseline(counter, baseline);
}
