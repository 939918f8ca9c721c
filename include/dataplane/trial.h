/* Has the kernel check a table without installing it: a trial is a transaction without an end. */
#pragma once

#include "dataplane/table_encode.h"

/* Checks a table that has only these frontends of `table`. */
int trial_check_frontends(struct mnl_socket *socket, const struct table *table,
                          const struct installed_frontend *const *frontends, size_t count,
                          struct error *error);
/* Checks a table that has only this route. */
int trial_check_route(struct mnl_socket *socket, const struct route *route, struct error *error);
/* Fails if the kernel lacks something that a table of `family` may need. */
int trial_check_features(struct mnl_socket *socket, enum family family, struct error *error);
/* Whether an error may be caused by what was sent, rather than by the kernel's present state. */
bool is_permanent_error(int result);
