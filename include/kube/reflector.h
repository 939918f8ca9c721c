/* Keeps one kind of the cluster model current: list, then watch, and repeat after a failure. */
#pragma once

#include "base/backoff.h"
#include "kube/listing.h"

enum reflector_state {
    REFLECTOR_STOPPED,
    REFLECTOR_WAITING_TO_LIST,
    REFLECTOR_LISTING,
    REFLECTOR_WAITING_TO_WATCH, /* no event after `version` has been lost */
    REFLECTOR_WATCHING,
};

/* The outcome so far of one watch request. */
struct watch_progress {
    usec start_time;
    bool has_events;
    bool is_undecodable; /* resuming would deliver the same event again */
    int error_code;      /* of an ERROR event, or 0 */
};

struct reflector {
    struct listing listing;
    /* The consequence, for the log, of 403 or 404 for this kind. NULL if the kind is required. */
    const char *if_absent;
    bool is_quiet; /* logs no failures, because another reflector of this kind does */
    struct callback synced_changed; /* called after each list */
    /* Optional. Gets the outcome of each list, also of one that has failed. */
    void (*list_finished)(void *context, const struct api_result *result);
    void *context;
    bool has_synced; /* listed once, or found absent */
    bool is_failing; /* no list or watch has succeeded since the last failure */

    enum reflector_state state;
    char *version;
    bool version_expired; /* the next list asks for the newest state */
    int failure_status;   /* of the last logged failure */
    struct api_request watch;
    struct watch_progress progress;
    struct framer framer;
    struct backoff backoff;
    struct timer timer;
};

/* Requires the api and query of `listing`, and its sink or its cluster and kind. If `version` is
 * set, the first list is not older than it. */
void reflector_start(struct reflector *reflector);
/* Starts with a watch, after the caller has listed at `version`. */
void reflector_resume(struct reflector *reflector, const char *version);
/* Whether it has lost no event, and is receiving them. Unlike `is_failing`, this does not wait for
 * the first event of a resumed watch, which can take a minute. */
bool reflector_is_current(const struct reflector *reflector);
void reflector_stop(struct reflector *reflector);
