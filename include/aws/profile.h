/* Reads the AWS shared config and credentials files. */
#pragma once

#include "base/document.h"

/* Adds the settings of `profile` in `contents` to the mapping `settings`, under lower-case names.
 * The first value of a name stays. Returns whether `contents` has a section for `profile`. */
bool aws_profile_parse(const char *contents, const char *profile, json_object *settings);
/* The same for the credentials file and then the config file. Returns 1 if either has a section for
 * `profile`, 0 if neither has, or a negative errno. */
int aws_profile_load(const char *profile, json_object *settings, struct error *error);
