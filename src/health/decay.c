#include "health/decay.h"

#include <assert.h>
#include <math.h>

double decay_get_factor(usec elapsed, usec time_constant) {
    assert(elapsed >= 0 && time_constant > 0);
    return exp(-(double)elapsed / (double)time_constant);
}

void loss_counter_add(struct loss_counter *counter, double lost, double total) {
    assert(lost >= 0 && lost <= total);
    counter->lost += lost;
    counter->total += total;
}

void loss_counter_decay(struct loss_counter *counter, double factor) {
    assert(factor >= 0 && factor <= 1);
    counter->lost *= factor;
    counter->total *= factor;
}

double loss_counter_get_ratio(const struct loss_counter *counter) {
    return counter->total > 0 ? counter->lost / counter->total : 0;
}
