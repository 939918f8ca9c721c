/* The API groups of software that may read the EndpointSlices of any Service. */
#pragma once

#include "kube/discovery.h"

/* Whether the decision about `group` depends on its resources. */
bool reader_group_needs_resources(const char *group);
/* A static string that names the first such group in `catalog`, or NULL. */
const char *reader_groups_find_reason(const struct api_catalog *catalog);
