/* The entries of the report of `zoneproxy check`. */
#pragma once

#include "base/document.h"

enum severity { FINDING_OK, FINDING_WARNING, FINDING_PROBLEM };

/* Appends {topic, result, text} to the report's "checks". */
PRINTF_LIKE(4)
void add_finding(json_object *report, const char *topic, enum severity severity, const char *format,
                 ...);
