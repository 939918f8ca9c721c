/* What the agent keeps of each Kubernetes object, parsed and validated. */
#pragma once

#include "base/address.h"
#include "base/clock.h"

#include <json_object.h>

enum kind { KIND_SERVICE, KIND_SLICE, KIND_NODE, KIND_SERVICE_CIDR, KIND_SHIFT, KIND_COUNT };

/* The first member of every stored object. The key string follows the object in its allocation. */
struct object {
    char *key;      /* "namespace/name", or the name alone */
    uint32_t epoch; /* the last list that held it */
    UT_hash_handle hh;
};

struct zone {
    const char *name; /* interned */
    uint32_t references;
    UT_hash_handle hh;
};

struct node_info {
    struct zone *zone;
    address_vector addresses; /* the primary one, then the first of the other family */
    cidr_vector pod_cidrs;
    bool is_ready;
    bool is_being_deleted;         /* being deleted, or chosen for deletion by the autoscaler */
    bool accepts_balancer_traffic; /* external load balancers may use it */
    char *version;                 /* resourceVersion; NULL after a snapshot was restored */

    /* Used by the controller only. */
    char *zone_id;
    char *other_taints;   /* all but the controller's own, as a JSON list; NULL if there are none */
    char *pool_drain;     /* the NodePoolDrain that has cordoned it, or NULL */
    bool is_pool_drained; /* that drain has finished its batch */
    bool unschedulable, cordoned_by_us, tainted_by_us;
    bool is_dedicated; /* a taint that mirrors no Node condition keeps ordinary Pods off it */
};

/* Exists while anything names the node, whether or not its Node object has been seen. */
struct node {
    struct object object;
    struct node_info info;
    bool has_info;  /* `info` comes from a Node object */
    bool is_listed; /* the Node exists, which holds one reference */
    /* `last_node_serial` when endpoints last suggested that `info` is outdated: the node gained its
     * first endpoint, or one in another zone. */
    uint64_t serial;
    uint64_t last_endpoint_removed_serial; /* likewise for when it lost its last endpoint */
    uint32_t references;
    uint32_t attribute_sets;
    uint32_t zoneless_attribute_sets; /* those that take their zone from this node */
};

enum endpoint_flags : uint8_t {
    READY = 1 << 0,
    SERVING = 1 << 1,
    TERMINATING = 1 << 2,
    HAS_NODE_HINTS = 1 << 3,
    HINTED_TO_THIS_NODE = 1 << 4,
    MARKED = 1 << 5,           /* ready, but its slice shows it as terminating because of a shift */
    UNREADY_IN_SHIFT = 1 << 6, /* not ready, in a slice that is annotated for a shift */
};

constexpr int ZONE_HINT_LIMIT = 8; /* the API server's own */

struct endpoint_attribute_values {
    const char *node, *zone;
    const char *zone_hints[ZONE_HINT_LIMIT];
    uint8_t zone_hint_count;
    enum endpoint_flags flags;
};

/* Everything about an endpoint but its address. Endpoints that agree on all of it share one. */
struct endpoint_attributes {
    struct node *node;
    struct zone *zone;
    enum endpoint_flags flags;
    uint8_t zone_hint_count;
    uint32_t references;
    struct zone **zone_hints;
    UT_hash_handle hh;
    char key[];
};

static inline const struct zone *attributes_get_zone(const struct endpoint_attributes *attributes) {
    return attributes->zone || !attributes->node ? attributes->zone : attributes->node->info.zone;
}

struct endpoint {
    struct address address;
    struct endpoint_attributes *attributes;
};

struct port {
    const char *name; /* interned */
    uint16_t number;
    uint16_t node_port;
    uint8_t protocol;
};
typedef VECTOR(struct port) port_vector;

constexpr int PORT_PROTOCOL_COUNT = 3;
extern const uint8_t port_protocols[PORT_PROTOCOL_COUNT];

/* The annotations that make deploy/slice-policy.yaml mark a slice's endpoints. */
struct mark_annotations {
    char *zones, *nodes; /* comma-separated and sorted, or NULL */
    char *until;         /* NULL if the slice is not annotated */
};

/* What it takes to mark a slice, and to restore it. */
struct slice_details {
    char *version;
    struct mark_annotations annotations;
    VECTOR(uint32_t) marked_indexes; /* in the stored order of the endpoints */
    bool has_annotation_map;
    bool has_hostnames;
    bool is_from_slice_controller; /* the EndpointSlice controller manages it */
};

struct slice {
    struct object object;
    struct service *service;
    struct slice *next;
    enum family family;
    uint64_t change_generation;        /* of the change set that holds this version */
    usec triggered_at;                 /* when the change behind this version happened, or 0 */
    port_vector ports;                 /* sorted by compare_ports() */
    VECTOR(struct endpoint) endpoints; /* sorted by address */
    struct slice_details *details;     /* NULL in an agent */
};

/* The annotation zoneproxy.io/routing. */
enum routing_mode : uint8_t { ROUTING_DEFAULT, ROUTING_RANDOM, ROUTING_ZONE_AWARE };

struct service_spec {
    int64_t created; /* in seconds; INT64_MAX, the newest, if unknown */
    port_vector ports;
    address_vector cluster_ips;                /* at most one a family */
    address_vector external_ips, balancer_ips; /* sorted, without duplicates */
    cidr_vector source_ranges;
    uint32_t affinity_seconds; /* 0 without affinity */
    uint16_t health_check_port;
    enum routing_mode routing;
    bool internal_local, external_local;
    bool ignores_shifts, ignores_ejections;
    bool always_marks, is_balancer, publishes_unready; /* not used by agents */
    /* Also set for the Service of another proxy. It then has no addresses, ports or policies. */
    bool headless;
};

/* Exists while the Service or any of its slices does. */
struct service {
    struct object object;
    struct service_spec *spec; /* NULL until the Service itself arrives */
    struct slice *slices;
    uint32_t id;           /* small and reused, so that later stages can index an array by it */
    uint32_t change_index; /* 1 + its index in the pending changes, or 0 */
};

struct service_cidr {
    struct object object;
    cidr_vector cidrs;
};

enum shift_type { SHIFT_MANUAL, SHIFT_AUTOSHIFT, SHIFT_PRACTICE, SHIFT_TYPE_COUNT };

/* Only FROM_CLUSTER is a ZoneShift object. cluster_put_shift() derives it from the name. */
enum shift_origin { FROM_CLUSTER, FROM_THIS_NODE, FROM_DETECTOR };

enum cordon_mode : uint8_t { CORDON_UNSCHEDULABLE, CORDON_TAINT };

/* The upper bound on a shift's duration, and on each duration in its spec. */
constexpr usec SHIFT_DURATION_LIMIT = 72 * HOUR;

#define LOCAL_SHIFT_PREFIX "local:"
#define DETECTED_SHIFT_NAME "detected:autoshift"

/* The default of minRemainingPercent, for node shifts and practice runs. Otherwise it is 0. */
constexpr int DEFAULT_MIN_REMAINING_PERCENT = 33;

enum shift_extent : uint8_t {
    EXTENT_FULL,
    EXTENT_PERCENT,   /* `percent` of the target's new connections go elsewhere; below 100 */
    EXTENT_MAX_SHARE, /* the target gets at most `percent` of each port's new connections */
};

struct shift_amount {
    enum shift_extent extent;
    uint8_t percent;
};

struct shift {
    struct object object;
    enum shift_type type;
    enum shift_origin origin;
    struct zone *zone;           /* NULL for a node shift */
    VECTOR(struct node *) nodes; /* sorted by pointer */
    int64_t created;             /* as for a Service */
    usec expires;
    usec drain;      /* NEVER keeps established connections */
    usec drain_idle; /* NEVER without drainIdleSeconds */
    usec rebalance;  /* NEVER without rebalanceSeconds */
    usec return_window;
    struct shift_amount amount;
    unsigned min_remaining_percent;
    char *comment;
    char *source; /* the label zoneproxy.io/source, if the controller has created it */
    int64_t generation;
    /* Of `nodes`, if they come from the status and differ from spec.nodes. Otherwise 0. */
    uint64_t selection_hash;

    /* Used by the controller and the CLI only. */
    char *version, *node_selector;
    char *uid;
    bool cordon;
    enum cordon_mode cordon_mode;
    json_object *status; /* as stored, or NULL. Always NULL in an agent. */
};

const char *protocol_to_string(uint8_t protocol);
const char *shift_type_to_string(enum shift_type type);
/* Ignores case. */
int shift_type_parse(const char *text, enum shift_type *type);
/* Orders by name and protocol. */
int compare_ports(const void *a, const void *b);
int compare_endpoints(const void *a, const void *b);
int compare_node_pointers(const void *a, const void *b);
void mark_annotations_release(struct mark_annotations *annotations);
/* Sorted. */
void shift_node_names(const struct shift *shift, string_vector *names);
/* Whether its nodes are exactly `sorted_names`. */
bool shift_has_node_names(const struct shift *shift, const string_vector *sorted_names);
/* Distinguishes this version of the shift, with its nodes, from all others. */
char *shift_build_identity(const struct shift *shift);
bool shift_names_node(const struct shift *shift, const struct node *node);

static inline bool shift_covers(const struct shift *shift, const struct node *node,
                                const struct zone *zone) {
    return shift->zone ? shift->zone == zone : shift_names_node(shift, node);
}

/* "100%", "30%" or "max share 10%". */
char *shift_amount_to_string(struct shift_amount amount);
/* "zone b", "node a" or "12 nodes". */
char *shift_target_to_string(const struct shift *shift);
