/* The text form of the results of `status`, `explain` and `events`. */
#pragma once

#include "base/document.h"

/* status_output.c */
void print_node_status(json_object *status);
/* explain_output.c */
void print_explanation(json_object *service);
/* events_output.c */
void print_events(json_object *reply);
