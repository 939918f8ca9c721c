/* GET /outages on the health port: the zone and the nodes that this agent has itself found failed.
 */
#pragma once

#include "agent/status.h"
#include "server/http_server.h"

void outage_report_handle_request(const struct agent_status *agent, struct http_reply *reply);
