#pragma once

#include "base/document.h"
#include "server/http_server.h"

static inline void reply_set_json_text(struct http_reply *reply, unsigned status,
                                       const char *text) {
    reply->status = status;
    reply->content_type = "application/json";
    append_string(&reply->body, "%s\n", text);
}

static inline void reply_set_json(struct http_reply *reply, unsigned status, json_object *body) {
    reply_set_json_text(reply, status, document_to_json(body));
}

static inline unsigned get_health_status(bool is_healthy) {
    return is_healthy ? 200 : 503;
}
