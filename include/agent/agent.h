/* The agent: it connects a source of objects, through routing, to the dataplane. */
#pragma once

#include "agent/status.h"

struct agent;
struct local_shifts;
struct traffic_meter;

enum agent_exit {
    AGENT_STOPS,    /* its tables move behind kube-proxy's priority */
    AGENT_RESTARTS, /* the process executes itself again */
};

/* Allocates an agent whose stages are empty and connected to nothing. */
struct agent *agent_new(const struct config *config, struct sync_listener listener);
/* Opens the source and the dataplane, and requests the first sync. */
int agent_start(struct agent *agent, struct error *error);
/* Leaves the rules in place. */
void agent_free(struct agent *agent, enum agent_exit exit);

struct agent_status agent_get_status(const struct agent *agent);
/* NULL with manifests. */
struct api *agent_get_api(struct agent *agent);
struct local_shifts *agent_get_local_shifts(struct agent *agent);
struct traffic_meter *agent_get_traffic_meter(struct agent *agent);
/* Runs a sync that is due, so that the model, the plans and the rules agree. */
void agent_catch_up(struct agent *agent);
