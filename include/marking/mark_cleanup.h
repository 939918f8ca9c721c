/* Removes all marks from a cluster's slices, without a controller. */
#pragma once

#include "kube/api.h"

/* Blocks; only for commands. Returns the number of slices that it has restored. */
int marks_remove_all(struct api *api, struct error *error);
