/* Two agents in one network namespace would undo each other's rules for ever. */
#pragma once

#include "base/log.h"
#include "base/loop.h"

/* The lock is held until `lock` is closed. */
int instance_lock_acquire(struct reader *lock, struct error *error);
/* The process id of the agent in this namespace, -1 if it is in another PID namespace, or 0. */
int instance_lock_find_holder();
