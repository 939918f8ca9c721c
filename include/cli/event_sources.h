/* Turns Events, Nodes and Pods into steps of a timeline. Each function is the `visit` of a
 * list_request, with a struct incident as its context. */
#pragma once

#include "cli/timeline.h"

/* An unready, cordoned or tainted Node. */
struct disrupted_node {
    char *name;
    usec time; /* of its latest such change, or 0 */
};

struct incident {
    struct timeline timeline;
    VECTOR(struct disrupted_node) disrupted_nodes;
    string_vector affected_nodes;  /* those, and the nodes of such Events in the timeline */
    string_vector undated_cordons; /* the names of cordoned Nodes without a time for that */
};

void incident_add_event(void *incident, const void *event);
/* For an Event of a kubelet. Ignores it unless that node is among the sorted `affected_nodes`. */
void incident_add_kubelet_event(void *incident, const void *event);
void incident_add_node(void *incident, const void *node_history);
void incident_add_pod(void *incident, const void *pod_history);
/* The timeline must have been finished. */
void incident_release(struct incident *incident);
