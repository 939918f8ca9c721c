/* New connections a second for each group. `status` answers at once, so the kernel's counters are
 * read ahead of time. */
#pragma once

#include "dataplane/dataplane.h"

struct counter_sample {
    usec time; /* monotonic; 0 if there is no sample */
    uint64_t counts[FAMILY_COUNT][GROUP_LIMIT];
};

struct connection_rates {
    struct counter_sample samples[2];
    size_t newest_index;
};

void connection_rates_sample(struct connection_rates *rates, const struct dataplane *dataplane);
/* Rounded up. 0 until there are two samples. */
int64_t connection_rates_get(const struct connection_rates *rates, enum family family,
                             size_t group);
