/* Encodes a delta, or a whole table, as netlink messages. It changes neither. */
#pragma once

#include "dataplane/table_diff.h"

typedef VECTOR(const struct installed_frontend *) installed_frontend_vector;

/* `vacated` gets the removals that may follow `batch` in a second transaction. */
void table_encode_delta(const struct table *table, const struct table_delta *delta,
                        struct batch *batch, struct batch *vacated);
/* After table_prepare_full_sync(). `progress` is called often, and may send what `batch` holds so
 * far, except for SECTION_HOOKS. */
void table_encode_all(const struct table *table, struct batch *batch, struct callback progress);
/* The same for only these frontends. */
void table_encode_subset(const struct table *table,
                         const struct installed_frontend *const *frontends, size_t count,
                         struct batch *batch);
void table_encode_counter_deletion(struct batch *batch, enum section section, const char *name);
