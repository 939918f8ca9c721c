/* Exponentially decaying counters. A counter's value approximates the number of events within the
 * last time constant. */
#pragma once

#include "base/clock.h"

typedef double decaying_count;

struct loss_counter {
    decaying_count lost, total;
};

/* The factor by which a decaying_count shrinks in `elapsed`. */
double decay_get_factor(usec elapsed, usec time_constant);

void loss_counter_add(struct loss_counter *counter, double lost, double total);
void loss_counter_decay(struct loss_counter *counter, double factor);
/* Returns lost / total, or 0 without samples. */
double loss_counter_get_ratio(const struct loss_counter *counter);
