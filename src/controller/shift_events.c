#include "controller/shift_events.h"

#include "controller/cordon_handover.h"
#include "controller/shift_transitions.h"

/* Higher than an agent's limit, because only one process posts these Events. */
constexpr struct token_bucket RATE_LIMIT = {.burst = 20, .interval = 2 * SECOND};

struct shift_events {
    struct transition_tracker tracker;
    struct cordon_handover handover;
    struct event_poster poster;
};

static void post_event(void *poster, const struct event *event) {
    event_poster_add(poster, event);
}

struct shift_events *shift_events_open(struct api *api, const struct cluster *cluster) {
    struct shift_events *events = NEW(struct shift_events);
    events->tracker = (struct transition_tracker){.emit = post_event, .context = &events->poster};
    event_poster_open(&events->poster, api, cluster);
    events->poster.rate_limit = RATE_LIMIT;
    cordon_handover_open(&events->handover, &events->poster);
    return events;
}

void shift_events_update(struct shift_events *events, const struct controller_model *model) {
    transition_tracker_update(&events->tracker, model->cluster, model->now);
    cordon_handover_update(&events->handover, &model->active_shifts);
}

void shift_events_free(struct shift_events *events) {
    if (!events)
        return;
    transition_tracker_release(&events->tracker);
    cordon_handover_close(&events->handover);
    event_poster_close(&events->poster);
    free(events);
}
