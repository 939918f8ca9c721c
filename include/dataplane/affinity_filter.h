/* A temporary rule that deletes a client's affinity entry when the client uses it, if no frontend
 * with affinity selects its backend's address. The kernel's time to dump the affinity map grows
 * with the square of its size, so clients of a large map must not have to wait for the cleaner. */
#pragma once

#include "dataplane/table.h"

/* All zero while the kernel's table has no filter. */
struct affinity_filter {
    bool is_installed;
    frontend_vector backends; /* the elements of SET_AFFINITY_BACKENDS, sorted, without ports */
};

/* Installs the filter, or brings it up to date with `table`. */
int affinity_filter_update(struct affinity_filter *filter, const struct table *table,
                           struct mnl_socket *socket, struct error *error);
int affinity_filter_remove(struct affinity_filter *filter, enum family family,
                           struct mnl_socket *socket, struct error *error);
/* Frees its memory without changing the kernel, as after a full sync. */
void affinity_filter_release(struct affinity_filter *filter);
