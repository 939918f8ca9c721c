/* The reply to `zoneproxy top`. The agent sorts and limits the rows, so that the reply stays small
 * on a node with thousands of Services. */
#pragma once

#include "agent/status.h"
#include "server/http_server.h"
#include "traffic/meter.h"

/* A request is for TOP_PATH "COLUMN?limit=ROW_LIMIT". The limit 0 returns all rows. */
#define TOP_PATH "/top/"

struct top_order {
    enum { ORDER_BY_NAME, ORDER_BY_MEASURE } kind;
    enum measure measure; /* for ORDER_BY_MEASURE */
};

int top_parse_column(const char *name, struct top_order *order, struct error *error);
/* The reply lacks the key "services" until the measurement has its first rates. */
json_object *describe_top_services(const struct agent_status *agent, struct traffic_meter *meter,
                                   const struct http_request *request, struct error *error);
