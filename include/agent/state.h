/* The agent's state, for the files of this directory. */
#pragma once

#include "agent/headless_slices.h"
#include "agent/pacer.h"
#include "agent/status.h"
#include "firewall/firewall.h"
#include "health/connect_counter.h"
#include "health/connect_sampler.h"
#include "manifest/local_shifts.h"
#include "manifest/manifests.h"
#include "migration/takeover_monitor.h"
#include "traffic/meter.h"

struct agent {
    const struct config *config;
    struct api_source *api_source; /* one of these two */
    struct manifests *manifests;
    struct local_shifts local_shifts;

    /* The stages, in the order of the data flow. */
    struct cluster *cluster;
    struct health health;
    shift_set shifts;
    struct routing_inputs routing_inputs; /* refers to the three above */
    struct router router;
    struct dataplane dataplane;
    struct drainer drainer;
    struct headless_slices *headless_slices; /* NULL while no ZoneShift is active */

    struct connect_sampler *connect_sampler; /* NULL while nothing needs its results */
    struct health_monitor *health_monitor;   /* NULL while failures are not detected */
    struct ejector *ejector;                 /* NULL while endpoints are not ejected */
    struct timer ejection_timer;
    struct connect_counter connect_counter;
    struct log_filter sampler_filter;
    struct traffic_meter traffic_meter;
    struct firewall firewall;
    struct takeover_monitor takeover;
    struct timer bridge_timer;
    struct reader instance_lock;

    struct sync_state sync;
    struct pacer pacer;
    struct timer sync_timer, expiry_timer, drain_timer;
    struct clock_reading shift_deadline; /* when `shifts` must be selected again */
    struct sync_listener sync_listener;
    struct log_filter deferral_filter, zone_limit_filter;
    bool diverts_balancers; /* this node is shifted, and others can take its traffic */

    usec last_synced_at, last_queued_at; /* wall clock */
    struct sync_statistics statistics[FAMILY_COUNT];
};

static inline bool agent_has_pool_drain(const struct agent *agent) {
    return agent->connect_counter.baselines != nullptr;
}
