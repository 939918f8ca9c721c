/* The connection of a command in cluster_queries.h, and the record of what it could not read. */
#pragma once

#include "cli/inspection.h"
#include "kube/reflector.h"

struct cluster_session;

struct cluster_query {
    /* Runs after the ZoneShifts were read. Returns NULL after filling `shifts.error`. */
    json_object *(*collect)(struct cluster_session *session);
    void (*print)(struct cluster_session *session, json_object *result);
};

struct cluster_session {
    const struct inspect_options *inspection;
    struct cluster_query query;
    struct shift_session shifts;     /* has the API client and the cluster */
    struct reflector node_reflector; /* only with --watch */
    string_vector unknowns;          /* become the result's list "unknown" */
};

/* The cluster's `self` is the inspection's node, if it has one. Returns the exit status. */
int cluster_session_run(const struct inspect_options *inspection, struct cluster_query query);
PRINTF_LIKE(2)
void cluster_session_add_unknown(struct cluster_session *session, const char *format, ...);
/* Makes the cluster's Nodes current. Returns false, and records why, if they are unknown. */
bool cluster_session_read_nodes(struct cluster_session *session);
