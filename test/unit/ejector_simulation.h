/* One Service port with its clients, and a model of the connect sampler, on a simulated clock. The
 * simulation asserts the invariants of the ejector at each event and tick. */
#pragma once

#include "health/ejector.h"

constexpr size_t MAX_ENDPOINTS = 12;
constexpr unsigned HOST_CLIENT = 0;

enum behaviour { BEHAVIOUR_ANSWER, BEHAVIOUR_REFUSE, BEHAVIOUR_DROP };

struct simulated_endpoint {
    enum behaviour behaviour;
    enum endpoint_condition condition;
    usec latency;
    bool is_local;

    bool is_ejected;
    unsigned failure_count, ejection_count;
    usec ejection_time, period;
};

struct pending_connect {
    struct endpoint_connect connect;
    usec answer_time; /* or NEVER */
    unsigned query_count;
};

struct simulation {
    struct simulated_endpoint endpoints[MAX_ENDPOINTS];
    unsigned endpoint_count, client_count;
    unsigned rate; /* connects per second */
    bool has_affinity;
    /* A NetworkPolicy applies `denial` to this many clients, starting with HOST_CLIENT. */
    unsigned denied_client_count;
    enum behaviour denial;

    struct ejector ejector;
    VECTOR(struct pending_connect) pending;
    usec now, next_connect_time, next_tick_time;
    unsigned report_count; /* events with evidence */
};

/* The settings must have been set, and the other members must be zero. */
void simulation_start(struct simulation *simulation);
void simulation_release(struct simulation *simulation);
/* Makes connects at `rate`, which may be 0. */
void simulation_run(struct simulation *simulation, usec duration);
/* Stops the agent, which then runs a tick of the ejector before it reads any answer. */
void simulation_pause_agent(struct simulation *simulation, usec duration);
/* A connect that was not translated is answered by the endpoint at `index`. */
void simulation_answer_direct_connect(struct simulation *simulation, unsigned index);
unsigned simulation_count_ejected(const struct simulation *simulation);
