/* Prints the failures in the replies to `status` and `explain`, with their evidence. */
#pragma once

#include "cli/output.h"

/* Of each list. The JSON output has all items. */
constexpr size_t DISPLAYED_ITEM_LIMIT = 10;

/* Prints nothing if the list at `key` is empty. */
void print_name_list(json_object *status, const char *key, enum colour colour, const char *heading);
void print_dead_node_details(json_object *status);
/* Unhealthy zones, suppressed detection, resets and ejections. */
void print_health_status(json_object *status);
/* Returns whether it printed anything. */
bool print_endpoint_evidence(json_object *endpoints);
