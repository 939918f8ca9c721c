#pragma once

#include "config/config.h"

/* Sets the conntrack sysctls that differ. Each one that cannot be set gets a warning, because a
 * node serves better with the old value than with no proxy. */
void sysctls_apply(const struct config *config);
/* For --init-only: loads the conntrack module if needed, then sets the same sysctls. Logs an error
 * and returns false if they are missing, or one of this network namespace cannot be set. */
bool sysctls_initialize(const struct config *config);
/* The out-of-memory score and the limit on open files. Failing to set them is harmless. */
void process_limits_apply(const struct config *config);
