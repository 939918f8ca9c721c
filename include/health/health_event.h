/* A change that the detector reports to operators. */
#pragma once

enum health_event_kind {
    HEALTH_NODE_UNREACHABLE,
    HEALTH_NODE_REACHABLE,
    HEALTH_ZONE_SHIFTED,
    HEALTH_ZONE_RESTORED,
    HEALTH_NODE_RESET,
    HEALTH_SUPPRESSED,
    HEALTH_UNSUPPRESSED,
    HEALTH_EVENT_KIND_COUNT
};

/* The kinds below this are changes of the health state of a node or zone. */
constexpr int HEALTH_VERDICT_KIND_COUNT = HEALTH_NODE_RESET;

struct health_event {
    enum health_event_kind kind;
    const char *subject; /* the node or zone, or the reason of a suppression */
    const char *evidence, *message;
    unsigned flap_count;
    bool is_zone_unreachable; /* for HEALTH_ZONE_SHIFTED; otherwise the zone is only degraded */
    bool is_covered_by_zone;  /* it is about a node of the shifted zone, and adds nothing to earlier
                                 events */
};

static inline bool health_event_is_failure(const struct health_event *event) {
    return event->kind != HEALTH_NODE_REACHABLE && event->kind != HEALTH_ZONE_RESTORED &&
           event->kind != HEALTH_UNSUPPRESSED;
}
