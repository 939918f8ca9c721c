/* Turns the states of a profile's classes into buckets and their weights. */
#pragma once

#include "routing/profile.h"

/* Assigns the classes to buckets. Returns whether the buckets or their members have changed. */
bool profile_group_classes(struct profile *profile);
/* Every profile that shares the bucket set arrives at the same weights. */
void profile_update_weights(const struct profile *profile);
