/* Warnings about the configuration, which are collected until logging is set up. */
#pragma once

#include "base/strings.h"

/* Adds the notice "`message`: `names`", unless `names` is empty. */
void notices_add_list(string_vector *notices, const string_vector *names, const char *message);
