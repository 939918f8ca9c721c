/* Counts sampled connects over the last minute, and keeps a copy from before each shift that it is
 * told about. It does no I/O, and all times are monotonic. */
#pragma once

#include "base/hash.h"
#include "cluster/frontend.h"
#include "health/connect_counts.h"
#include "health/connect_result.h"

/* A minute takes 12, and each new baseline starts one early. */
constexpr int CONNECT_BUCKET_COUNT = 16;

struct connect_failures {
    const char *node; /* interned; empty if it is unknown */
    struct frontend frontend;
    struct connect_counts counts; /* without `total` */
};

struct connect_bucket {
    usec start_time;
    int64_t total;
    VECTOR(struct connect_failures) failures;
};

struct connect_baseline {
    char *shift_name;
    int64_t shift_created;
    usec start_time;
    struct connect_bucket before;
    frontend_vector healthy_frontends; /* sorted; their last connects had all been answered */
    UT_hash_handle hh;
};

/* All zero is valid. */
struct connect_counter {
    struct connect_bucket buckets[CONNECT_BUCKET_COUNT];
    unsigned newest_index;
    struct frontend_streak *streaks;
    struct connect_baseline *baselines; /* by shift name */
};

/* Whether a shift covers the node with this name. */
struct node_predicate {
    bool (*function)(const void *context, const char *node);
    const void *context;
};

/* `failed_node` is the node of a failed connect's endpoint, and empty for an endpoint without one.
 * With NULL, the connect counts only in the total. */
void connect_counter_record(struct connect_counter *counter, const struct weighted_connect *connect,
                            const char *failed_node, usec now);
struct connect_baseline *connect_counter_find_baseline(const struct connect_counter *counter,
                                                       const char *shift_name);
/* `shift_name` must not have one. */
void connect_counter_add_baseline(struct connect_counter *counter, const char *shift_name,
                                  int64_t shift_created, usec now);
void connect_counter_remove_baseline(struct connect_counter *counter,
                                     struct connect_baseline *baseline);
struct connect_counts connect_counter_sum_window(const struct connect_counter *counter,
                                                 const struct connect_baseline *baseline,
                                                 enum connect_window window,
                                                 struct node_predicate is_in_target, usec now);
/* The frontends that were healthy at `baseline`, and now fail every connect, some of them outside
 * the target. The caller releases the result. */
frontend_vector connect_counter_list_failing(const struct connect_counter *counter,
                                             const struct connect_baseline *baseline,
                                             struct node_predicate is_in_target, usec now);
void connect_counter_release(struct connect_counter *counter);
