/* Which conntrack entries and affinity entries are stale, according to the installed plans. These
 * functions do no I/O. */
#pragma once

#include "dataplane/frontend_elements.h"
#include "dataplane/reset_cause.h"
#include "netlink/conntrack.h"

/* The kinds of kernel state that a change may have made stale. It may name too many, because each
 * entry is then checked by itself. */
enum stale_state : uint8_t {
    STALE_UDP_FLOWS = 1 << 0,
    STALE_PENDING_CONNECTS = 1 << 1,
    STALE_CONNECTIONS = 1 << 2, /* pending and established ones */
    STALE_AFFINITY = 1 << 3,
    STALE_DESTINATIONS = 1 << 4, /* TCP and SCTP entries to a removed backend or a new frontend */
    /* A port without a reachable backend has changed. That can release connections to one of
     * `reset_backends` in struct health. */
    STALE_FALLBACK_CONNECTIONS = 1 << 5,
    STALE_EVERYTHING =
        STALE_UDP_FLOWS | STALE_PENDING_CONNECTS | STALE_CONNECTIONS | STALE_AFFINITY,
};

enum stale_state stale_state_after_change(const struct frontend_change *change);
enum stale_state stale_state_after_shift(enum transitions transitions, bool has_affinity);

/* `removed` holds the recently removed frontends, sorted. */
bool flow_is_stale(const struct table *table, const address_vector *host_addresses,
                   const frontend_vector *removed, const struct flow *flow);

enum reset_scope : uint8_t {
    RESET_NOTHING,
    RESET_CLIENT, /* the backend is unreachable */
    RESET_BOTH_ENDS,
};

struct reset_order {
    enum reset_scope scope;
    enum reset_cause cause;
};

struct reset_inputs {
    const struct table *table;
    const address_vector *host_addresses;
    const frontend_vector *reset_backends;      /* as in struct health */
    const frontend_vector *unselected_backends; /* from list_unselected_backends() */
};

/* Those of `reset_backends` that no port selects. Both lists are sorted. */
frontend_vector list_unselected_backends(const struct table *table,
                                         const frontend_vector *reset_backends);
/* Only open TCP connections are reset. It takes precedence over flow_is_stale(). */
struct reset_order flow_get_reset_order(const struct reset_inputs *inputs, const struct flow *flow);

bool affinity_entry_is_stale(const struct table *table, const address_vector *host_addresses,
                             const struct element *entry);
