#include "agent/events.h"

void agent_post_event(struct agent *agent, struct event event) {
    if (!agent->api_source)
        return;
    AUTO_FREE char *key = copy_string(event.object.name);
    char *separator = strchr(key, '/');
    if (separator && event.object.kind == KIND_SERVICE) {
        *separator = '\0';
        event.object.namespace = key;
        event.object.name = separator + 1;
    }
    AUTO_FREE char *message = escape_unprintable(event.message);
    event.message = message;
    event_poster_add(&agent->api_source->events, &event);
}

void agent_post_observation(struct agent *agent, struct event event) {
    AUTO_FREE char *message =
        format_string("Seen from %s, %s", agent->config->node_name, event.message);
    event.message = message;
    agent_post_event(agent, event);
}
