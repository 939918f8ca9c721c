/* Runs the sources of the leader's Events: the changes in the status of ZoneShifts, and the
 * handover of the cordons of drained nodes. */
#pragma once

#include "controller/model.h"
#include "kube/api.h"

struct shift_events;

/* Runs while the controller leads. */
struct shift_events *shift_events_open(struct api *api, const struct cluster *cluster);
/* Called for each scan. */
void shift_events_update(struct shift_events *events, const struct controller_model *model);
/* Accepts NULL. */
void shift_events_free(struct shift_events *events);
