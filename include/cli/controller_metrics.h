/* The controller's Prometheus metrics. */
#pragma once

#include "controller/controller.h"
#include "server/exposition.h"

/* A standby has no samples for shifts and slices, so a sum over all replicas counts each once. */
void controller_metrics_write(const struct controller *controller, struct exposition *out);
