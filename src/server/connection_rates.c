#include "server/connection_rates.h"

#include "dataplane/inventory.h"

#include <math.h>

void connection_rates_sample(struct connection_rates *rates, const struct dataplane *dataplane) {
    if (!dataplane->has_committed)
        return;
    rates->newest_index = 1 - rates->newest_index;
    struct counter_sample *sample = &rates->samples[rates->newest_index];
    sample->time = get_monotonic_time();
    FOR_EACH_FAMILY(family) {
        const struct table *table = &dataplane->tables[family];
        memset(sample->counts[family], 0, table->chains.groups.count * sizeof(uint64_t));
        if (table->frontends)
            inventory_read_counters(dataplane->socket, table, sample->counts[family]);
    }
}

int64_t connection_rates_get(const struct connection_rates *rates, enum family family,
                             size_t group) {
    const struct counter_sample *before = &rates->samples[1 - rates->newest_index];
    const struct counter_sample *after = &rates->samples[rates->newest_index];
    if (!before->time || after->counts[family][group] <= before->counts[family][group])
        return 0;
    uint64_t count = after->counts[family][group] - before->counts[family][group];
    return (int64_t)ceil((double)count / usec_to_seconds(after->time - before->time));
}
