#include "health/outage.h"

#include "health/guards.h"

/* An outage is confirmed while OUTAGE_PEER_COUNT marks lie within this time. */
constexpr usec OUTAGE_WINDOW = 30 * SECOND;
/* A sweep begins when this many peers are newly failing. */
constexpr unsigned SWEEP_PEER_COUNT = 2;
/* Suffices for 5,000 peers. It is also the minimum interval between sweeps. */
constexpr usec SWEEP_DURATION = 8 * SECOND;

bool outage_is_confirmed(const struct detector *detector) {
    usec oldest_time = detector->client_mark_times[OUTAGE_PEER_COUNT - 1];
    return oldest_time && detector->now - oldest_time < OUTAGE_WINDOW;
}

bool outage_is_sweeping(const struct detector *detector) {
    return detector->sweep_start_time &&
           detector->now - detector->sweep_start_time < SWEEP_DURATION;
}

void outage_record_client_mark(struct detector *detector) {
    usec *times = detector->client_mark_times;
    memmove(times + 1, times, (OUTAGE_PEER_COUNT - 1) * sizeof(*times));
    times[0] = detector->now;
}

void outage_evaluate(struct detector *detector) {
    if (outage_is_sweeping(detector) || guards_check_host(detector) != SUPPRESSION_NONE)
        return;
    bool has_spread =
        outage_is_confirmed(detector) && detector->client_mark_times[0] == detector->now;
    if (has_spread || detector->peer_counts.newly_failing >= SWEEP_PEER_COUNT)
        detector->sweep_start_time = detector->now;
}
