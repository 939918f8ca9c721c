/* Puts the steps of an incident in order, and merges those that two sources record. */
#pragma once

#include "base/clock.h"
#include "base/document.h"

#define SOURCE_ZONEPROXY "zoneproxy"
#define SOURCE_KUBERNETES "kubernetes"

/* Kubernetes keeps whole seconds. Within one, a cause precedes its usual effects. */
enum timeline_stage {
    STAGE_OBSERVATION, /* by an agent */
    STAGE_REQUEST,     /* the creation of a NodePoolDrain */
    STAGE_NODE_CHANGE,
    STAGE_TAINT,
    STAGE_SHIFT,    /* its creation */
    STAGE_REACTION, /* of a controller */
    STAGE_POD_STOP,
};

struct timeline_step {
    usec time;
    enum timeline_stage stage;
    uint64_t sequence;  /* orders steps of one second and stage; an Event's resourceVersion */
    const char *source; /* a SOURCE_ string */
    const char *kind, *namespace, *name; /* of its object; `namespace` may be NULL */
    const char *reason, *message;
    bool is_warning;
};

/* All zero but `start_time` is valid. */
struct timeline {
    usec start_time;
    VECTOR(struct timeline_entry) entries;
};

/* Copies `step`, unless it precedes `start_time`. Returns whether it did. */
bool timeline_add(struct timeline *timeline, const struct timeline_step *step);
/* Returns the list of events, and empties `timeline`. */
json_object *timeline_finish(struct timeline *timeline);
