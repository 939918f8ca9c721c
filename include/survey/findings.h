/* A finding is one fact that only an agent knows: a kind, and a JSON value as its subject. Agents
 * serve theirs on the health port, and the controller counts the agents that have each one. */
#pragma once

#include "base/document.h"

/* The reply has `node`, `secondsSinceSync` once there was one, and `findings`, which maps the name
 * of each kind to a list of subjects. */
#define FINDINGS_PATH "/findings"

/* The comment describes the subject. */
enum finding_kind {
    FINDING_AGENT_STATE,      /* from agent_state_to_string(); only the controller adds it */
    FINDING_VERSION,          /* of the agent */
    FINDING_SETTING,          /* a SETTING_ string */
    FINDING_BEHIND,           /* why the agent's rules may be outdated or without effect */
    FINDING_SUPPRESSION,      /* why the detection of dead nodes is suppressed */
    FINDING_TRUNCATION,       /* the name of a kind of which the agent has further findings */
    FINDING_OWN_SHIFT,        /* an active local or detected shift, in the form of a ZoneShift */
    FINDING_UNHEALTHY_ZONE,   /* `zone` and `state` */
    FINDING_UNREACHABLE_NODE, /* a node's name */
    FINDING_UNMONITORED_NODE, /* likewise */
    FINDING_EJECTION,         /* `service`, `port` (its name), `address` and `targetPort` */
    FINDING_SUSPECT,          /* likewise, for an endpoint that suspends zone-aware routing */
    FINDING_FALLBACK,         /* a Service's key */
    FINDING_SKIP,             /* likewise */
    FINDING_REFUSED_SERVICE,  /* likewise */
    FINDING_KIND_COUNT,
};

#define SETTING_ZONE_AWARE "zone-aware routing by default"
#define SETTING_NO_EXTERNAL_IPS "externalIPs off"
#define SETTING_NO_IPV6 "IPv6 off"
#define SETTING_NO_DETECTION "dead-node detection off"

/* The result of the controller's last poll of a Ready node. */
enum agent_state {
    AGENT_PENDING, /* the first poll has not ended */
    AGENT_REPORTING,
    AGENT_SILENT, /* no address, no reply, or the reply of another node */
    AGENT_OLD,    /* an agent that does not serve FINDINGS_PATH */
    AGENT_OTHER_PROXY,
    AGENT_STATE_COUNT,
};

/* For each kind and agent. */
constexpr size_t FINDING_COUNT_LIMIT = 100;
/* In bytes of compact JSON. */
constexpr size_t SUBJECT_SIZE_LIMIT = 1024;

const char *finding_kind_to_string(enum finding_kind kind);
/* Whether it is an input of routing, or casts doubt on those inputs. */
bool finding_kind_affects_routing(enum finding_kind kind);
const char *agent_state_to_string(enum agent_state state);

/* Appends `subject`, which it takes, to `findings`. Beyond a limit it adds a FINDING_TRUNCATION. */
void findings_add(json_object *findings, enum finding_kind kind, json_object *subject);
void findings_add_string(json_object *findings, enum finding_kind kind, const char *subject);
/* The list of `kind`, or NULL. */
json_object *findings_get(json_object *findings, enum finding_kind kind);
