/* What this agent knows about the health of other nodes and of endpoints. The health monitor and
 * the ejector write it; routing and the snapshot read it, and detect changes by its version
 * numbers. */
#pragma once

#include "base/loop.h"
#include "base/memory.h"
#include "cluster/ejections.h"
#include "cluster/frontend.h"

enum node_state : uint8_t {
    NODE_REACHABLE,
    NODE_UNREACHABLE,
    NODE_UNREACHABLE_RESET, /* established connections to it are to be reset */
};

struct node_health {
    enum node_state state;
    bool answers_probes;
    uint64_t version; /* health.version at its last change */
    UT_hash_handle hh;
    char name[];
};

/* All zero is valid. A node without an entry is reachable. */
struct health {
    struct node_health *nodes;
    size_t unreachable_count;
    uint64_t version;       /* increases with every change */
    uint64_t state_version; /* increases when a node's state changes */
    struct callback state_changed;
    /* The backends on NODE_UNREACHABLE_RESET nodes that connections are known to use, sorted. That
     * includes those which have left their slice. Port 0 stands for the other ports of a Pod. */
    frontend_vector reset_backends;
    uint64_t reset_version;        /* increases when `reset_backends` gains one */
    struct ejection_set ejections; /* a change runs `state_changed`, and has its own version */
};

const struct node_health *health_find_node(const struct health *health, const char *name);
enum node_state health_get_node_state(const struct health *health, const char *name);
void health_set_node(struct health *health, const char *name, enum node_state state,
                     bool answers_probes);
void health_remove_node(struct health *health, struct node_health *node);
/* Takes ownership of `backends`, in any order. */
void health_set_reset_backends(struct health *health, frontend_vector *backends);
void health_set_ejected(struct health *health, const char *service_key,
                        const struct ejected_backend *backend, bool is_ejected);
/* Makes every node reachable and unprobed. */
void health_reset(struct health *health);
void health_release(struct health *health);
