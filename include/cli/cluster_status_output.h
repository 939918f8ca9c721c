/* The text form of `status --cluster`. */
#pragma once

#include "cli/cluster_session.h"

void print_cluster_status(struct cluster_session *session, json_object *status);
