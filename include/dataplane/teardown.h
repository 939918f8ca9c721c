/* Prepares for writing a whole table over one that the kernel already has. */
#pragma once

#include "dataplane/table.h"

/* Encodes the deletion of everything in the kernel's table except the retained base chains, sets
 * and counters. */
int teardown_write(struct mnl_socket *socket, const struct table *table, struct batch *batch);
/* Appends the frontends that the kernel has and `table` lacks. */
void teardown_list_removed(struct mnl_socket *socket, const struct table *table,
                           frontend_vector *removed);
