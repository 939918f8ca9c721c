/* The rules that put a table behind kube-proxy while no agent maintains it. */
#pragma once

#include "dataplane/rule.h"

#define HEARTBEAT_CHECK_CHAIN "check-heartbeat"
#define PROXY_DETECTION_CHAIN "detect-proxy"
#define PREROUTING_STANDBY_CHAIN "prerouting-standby"
#define OUTPUT_STANDBY_CHAIN "output-standby"

/* The heartbeat datagram's SO_PRIORITY. A value above 6 needs CAP_NET_ADMIN. */
constexpr uint32_t HEARTBEAT_PRIORITY = 0x7a70'0001;

/* Declares the two regular chains, which must precede the base chains. */
void standby_declare_chains(struct batch *batch);
/* These append one rule to a base chain. */
void standby_write_heartbeat_rule(struct batch *batch, const char *chain);
void standby_write_detection_jump(struct batch *batch, const char *chain);
void standby_write_superseded_check(struct batch *batch, const char *chain);

/* Fills the empty standby chains. Without these rules the table ignores the heartbeat. */
void standby_enable(struct batch *batch);
/* Empties the standby chains of an installed table. */
void standby_disable(struct batch *batch);
