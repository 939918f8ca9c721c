/* The outages that the API server knows of, with or without a controller: a published ZoneShift,
 * the agents' Events, and zones without a ready Node. */
#pragma once

#include "cli/shift.h"

/* Returns the failed zones that no ZoneShift publishes, as entries of `shift list -o json` with the
 * state "Detected". A source that cannot be read causes a warning. Empty with --local. */
json_object *outages_list_unpublished(struct shift_session *session);
/* The same, but appends a message to `failures` instead of each warning, and uses the Nodes only if
 * they are listed already. */
json_object *outages_find_unpublished(struct shift_session *session, string_vector *failures);
/* Appends a row of `shift list` for each of `outages`. */
void outages_add_rows(json_object *outages, struct text_table *table);
/* Fails with EXIT_RISK, naming the outage, if there is one. `action` is "started" or "changed". */
int outages_check_practice(struct shift_session *session, const char *action);
