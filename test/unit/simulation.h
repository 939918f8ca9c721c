/* The detector in a simulated cluster, on a simulated clock. simulated_cluster.c is the network,
 * simulated_monitor.c drives the detector as health/monitor.c does, and simulated_scenarios.c
 * generates clusters and runs properties over them. */
#pragma once

#include "support.h"

#include "health/detector.h"

constexpr unsigned MAX_ZONE_COUNT = 5;

enum pooled_connections { POOL_NONE, POOL_WAITING, POOL_SENDING };

struct host {
    struct peer *peer;
    unsigned zone; /* 0 is the zone of the detector's host */
    bool has_endpoints, gets_connects;
    enum pooled_connections pool;

    /* Faults. */
    bool is_down, drops_probes, drops_connects, is_route_missing;
    bool limits_probe_answers; /* as Linux limits ICMP errors: a burst of 6, then one a second */
    double loss_ratio;         /* of round trips */
    usec latency;

    usec rate_limit_time; /* when its bucket of answers was or will be empty */

    /* The monitor's state. */
    bool is_inspected;

    /* Observations. The times are those of the last such event, or 0. */
    usec mark_time, restore_time, reset_time, move_time;
    usec first_failed_connect_time;
    unsigned inspection_count;
};

struct pending_connect {
    struct host *host;
    usec start_time, answer_time;
    unsigned check_count;
};

/* The loss on the link of the detector's host. It alternates between `ratio` and none. */
struct link_fault {
    double ratio;
    usec start_time, end_time;
    usec lossy_duration, clear_duration;
};

struct simulation {
    struct detector detector;
    usec now;
    VECTOR(struct host) hosts;
    VECTOR(struct host) references;
    unsigned zone_count;
    struct link_fault link_fault;
    double connect_rate; /* per second */

    VECTOR(usec) answer_times; /* by probe handle; 0 is a closed handle */
    VECTOR(int) free_handles;
    VECTOR(struct host *) connect_targets;
    VECTOR(struct pending_connect) connects;
    usec next_scan_time, inspection_start_time;

    unsigned mark_count, reset_count, shift_count, move_count;
    unsigned suppression_change_count, inspection_count;
    unsigned marks_before_shift;
    usec shift_start_time, shift_end_time;
    char *last_evidence; /* of the last mark */
};

#define AUTO_SIMULATION AUTO(simulation_free) struct simulation *
#define FOR_EACH_HOST(host, simulation) FOR_EACH(host, (simulation)->hosts)

/* simulated_cluster.c */

/* Uniform in [minimum, maximum). */
double random_between(double minimum, double maximum);
bool random_chance(double probability);
/* Returns a cluster with `host_count` other nodes, which have endpoints and no clients. */
struct simulation *simulation_new(unsigned host_count, unsigned zone_count);
/* Fails the test if a probe is left open. */
void simulation_free(struct simulation **simulation);
/* Adds `host` to the detector as a new peer, and removes its previous one. */
void simulation_register_host(struct simulation *simulation, struct host *host);
/* Whether a packet that is sent to `host` at `time` is answered. */
bool simulation_try_round_trip(const struct simulation *simulation, const struct host *host,
                               usec time);
/* When a SYN that is sent at `time`, or its first retransmission, is answered; or NEVER. */
usec simulation_send_syn(const struct simulation *simulation, const struct host *host, usec time);

/* simulated_monitor.c */

/* Registers the hosts and `reference_count` references, and runs until the first probes are sent.
 */
void simulation_start(struct simulation *simulation, unsigned reference_count);
/* Fails the test if the detector exceeds PROBE_BUDGET. */
void simulation_run(struct simulation *simulation, usec duration);

/* simulated_scenarios.c */

enum client_kind { CLIENT_PER_REQUEST, CLIENT_POOLED, CLIENT_WAITING, CLIENT_MIXED };

/* Between `minimum` and `maximum`. Small values are more likely. */
unsigned draw_host_count(unsigned minimum, unsigned maximum);
struct host *draw_host(struct simulation *simulation);
/* Gives clients to `used_count` hosts with endpoints. */
void add_clients(struct simulation *simulation, enum client_kind kind, unsigned used_count);
/* A running cluster of random size and layout, with random clients. */
struct simulation *start_random_cluster(unsigned min_host_count, unsigned min_zone_count);
/* Adds a sample to the distribution `name`, which run_properties() prints. */
void record_measurement(const char *name, double value);

struct property {
    const char *name;
    void (*check)(); /* runs one scenario, which it draws with the seeded generator */
    unsigned default_run_count;
};

#define PROPERTY(function, run_count)                                                              \
    {.name = #function, .check = (function), .default_run_count = (run_count)}

/* The main function of a test. Its arguments are [RUN_COUNT [NAME_PATTERN [FIRST_SEED]]]. */
int run_properties(const struct property *properties, size_t count, int argc, char **argv);
/* Counts the current scenario as failed unless `condition` holds, and prints its seed. */
PRINTF_LIKE(2) void expect_that(bool condition, const char *format, ...);
