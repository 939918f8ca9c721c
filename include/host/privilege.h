#pragma once

#include <sys/types.h>

/* Whether the process could change this network namespace's rules. A capability that it holds in a
 * user namespace of its own does not count. */
bool process_has_net_admin(pid_t pid);
