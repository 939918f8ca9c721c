/* GET /metrics/services: the traffic of the highest-scoring Services. A request starts the
 * measurement. */
#pragma once

#include "server/http_server.h"
#include "traffic/meter.h"

void traffic_metrics_handle_request(struct traffic_meter *meter, struct http_reply *reply);
