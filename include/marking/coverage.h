/* How far a shift has reached those who read EndpointSlices. */
#pragma once

#include "base/strings.h"

/* On the controller's Lease: marking_state_to_string(), and the value of --slice-scope. */
#define SLICE_MARKING_ANNOTATION "zoneproxy.io/slice-marking"
#define SLICE_SCOPE_ANNOTATION "zoneproxy.io/slice-scope"

enum slice_scope : uint8_t { SLICE_SCOPE_AUTO, SLICE_SCOPE_ALL, SLICE_SCOPE_NONE };

enum marking_state : uint8_t {
    MARKING_STARTING, /* the slices, their readers or the policy's effect are not known yet */
    MARKING_EFFECTIVE,
    MARKING_DISABLED,  /* by SLICE_SCOPE_NONE */
    MARKING_NO_POLICY, /* deploy/slice-policy.yaml is missing or has no effect */
    MARKING_FORBIDDEN, /* the controller may not list Services, or list or patch slices */
};

constexpr uint32_t UNCOVERED_SERVICE_LIMIT = 100;

/* A Service whose slices keep a ready endpoint that the shift covers. */
struct uncovered_service {
    const char *key;
    const char *reason; /* one CamelCase word */
};

struct shift_coverage {
    uint32_t marked_slices;
    uint32_t pending_slices; /* are to be marked, and are not yet */
    uint32_t blocked_slices; /* are not marked because of MARKING_NO_POLICY or MARKING_FORBIDDEN */
    uint32_t uncovered_count;
    VECTOR(struct uncovered_service) uncovered; /* sorted; at most UNCOVERED_SERVICE_LIMIT */
};

struct marking_report {
    enum marking_state state;
    /* Why all Services are in scope, or NULL. Only then do other proxies follow a shift. */
    const char *all_services_reason;
    uint32_t annotated_slices;               /* of any shift, ended ones included */
    VECTOR(struct shift_coverage) coverages; /* for each active shift, in their order */
};

bool marking_report_has_pending(const struct marking_report *report);
/* "Starting", "Effective", "Disabled", "PolicyMissing" or "Forbidden". */
const char *marking_state_to_string(enum marking_state state);
