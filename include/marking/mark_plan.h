/* Which endpoints of one Service are to be marked in its slices. It is a pure function of the
 * Service, the active shifts and the scope, and asks `routing` what each shift excludes. */
#pragma once

#include "cluster/health.h"
#include "marking/coverage.h"
#include "routing/shifts.h"

struct mark_inputs {
    const shift_set *shifts;
    const struct health *health;
    const struct shift
        *outage; /* covers the unreachable nodes of `health`, active or not; or NULL */
    enum marking_state state;
    bool has_all_services;
    bool is_route_backend; /* an Ingress or a Gateway API route names the Service */
};

/* What becomes of a ready endpoint that a shift covers. Of several, the last one counts. */
enum mark_outcome : uint8_t {
    OUTCOME_OUT_OF_SCOPE, /* its clients use the Service's addresses, so agents move them */
    OUTCOME_MARKED,
    OUTCOME_LAST_IN_SLICE, /* from here to OUTCOME_BLOCKED, its Service is uncovered */
    OUTCOME_LOCAL_POLICY,
    OUTCOME_FOREIGN_SLICE,
    OUTCOME_PEER_DISCOVERY,
    OUTCOME_DISABLED,
    OUTCOME_TOO_FEW_ENDPOINTS,
    OUTCOME_NO_OTHER_ENDPOINT,
    OUTCOME_IGNORES_SHIFTS,
    OUTCOME_BLOCKED,
    OUTCOME_PENDING,
};

struct shift_outcome {
    uint32_t shift_rank;
    enum mark_outcome outcome;
};

enum slice_write : uint8_t {
    /* Changes endpoints and leaves marks, which the EndpointSlice controller tries to revert. */
    SLICE_WRITE_MARK,
    SLICE_WRITE_REPAIR,  /* the same, although the annotations are right */
    SLICE_WRITE_RELEASE, /* ends all marks, or changes only annotations */
};

struct slice_plan {
    const struct slice *slice;
    struct mark_annotations annotations;
    enum slice_write write;
    usec write_time; /* on the wall clock; a renewal can wait until then */
};

/* Who depends most on a Service's marks, in descending order of urgency. */
enum reader_class : uint8_t { READER_DNS_OR_INGRESS, READER_BALANCER, READER_OTHER };

/* All zero is the plan of a Service that no shift concerns. It is valid until the Service changes.
 */
struct mark_plan {
    VECTOR(struct slice_plan) slices;      /* those that need a write */
    VECTOR(struct shift_outcome) outcomes; /* for each slice and shift; two with a Local policy */
    enum reader_class reader_class;
};

struct mark_plan mark_plan_compute(const struct service *service, const struct mark_inputs *inputs);
/* Partial shifts mark nothing. */
bool shifts_need_marks(const shift_set *shifts);
void mark_plan_release(struct mark_plan *plan);
/* The reason for an uncovered Service, or NULL if `outcome` leaves none. */
const char *mark_outcome_get_reason(enum mark_outcome outcome, enum marking_state state);
