/* Requests to the API server: credentials, TLS, Retry-After, and detection of dead connections. */
#pragma once

#include "base/address.h"
#include "base/backoff.h"
#include "base/http.h"
#include "kube/credentials.h"

struct api_result {
    int status;          /* the HTTP status, or 0 without a complete reply */
    const char *failure; /* NULL for a 2xx reply; otherwise a message for the user */
    const byte_vector *body;
};

enum api_request_state {
    API_REQUEST_IDLE,                 /* not started, finished or cancelled */
    API_REQUEST_SCHEDULED,            /* `timer` starts the first attempt or a retry */
    API_REQUEST_AWAITING_CREDENTIALS, /* the exec plugin is running */
    API_REQUEST_IN_FLIGHT,
};

struct api_request {
    const char *method; /* NULL for GET; a PATCH is a JSON patch if its body is a list, and
                           otherwise a merge patch */
    bool protobuf;
    bool is_watch;
    bool ignores_retry_after;
    usec timeout; /* 0 for none, as long as data keeps arriving */
    int (*receive)(void *context, const char *bytes, size_t size, struct error *error);
    void (*finished)(void *context, const struct api_result *result);
    void *context;

    enum api_request_state state;
    struct api *api; /* NULL in API_REQUEST_IDLE */
    char *path, *body;
    struct transfer transfer;
    struct timer timer;
    uint64_t credentials_generation; /* when it was last sent */
    usec sent_at;                    /* monotonic */
    unsigned retry_count;
    bool may_be_stalled; /* data has arrived over HTTP/2 since the last stall check */
    usec stall_check_delay;
    struct backoff stall_backoff;
    struct api_request *prev, *next;
};

/* For rest_client_requests_total. */
struct request_counter {
    const char *method;
    long status; /* 0 without a reply */
    uint64_t count;
};

struct api {
    VECTOR(struct request_counter) request_counters;
    struct credentials credentials;
    char *socket_path; /* set if the server is this node's agent */
    struct http_client http;
    struct api_request *requests;
    usec last_receive_time;
    usec clock_offset; /* the server's wall clock minus ours */
    struct address server_address;
    uint16_t server_port; /* 0 until a reply has arrived over TCP */
    struct timer maintenance_timer, stall_timer;
    struct api_request ping;
};

int api_open(struct api *api, const struct kubeconfig_request *request, struct error *error);
/* An agent's control socket serves its local shifts as the API server serves ZoneShifts. */
#define CONTROL_SOCKET "control.sock"
void api_open_agent(struct api *api, const char *runtime_directory);
/* Its requests must have finished or been cancelled. */
void api_close(struct api *api);
/* The peer of the connection that last delivered a reply: the API server, or the proxy in front of
 * it. Returns false before the first reply. It may be an address of this host. */
bool api_get_server_address(const struct api *api, struct address *address, uint16_t *port);
/* The server's wall clock, to about a second, from the Date headers of its replies. It is our own
 * clock as long as that agrees with them. */
usec api_get_server_time(const struct api *api);

/* `path` includes the query. `finished` is never called from within this function. */
void api_start(struct api *api, struct api_request *request, const char *path, const char *body);
void api_cancel(struct api_request *request);

static inline bool api_request_is_active(const struct api_request *request) {
    return request->state != API_REQUEST_IDLE;
}

/* A `finished` function and its context, for a caller that waits with loop_run_until(). */
struct api_wait {
    bool done;
    int status;
    byte_vector body;
    struct error *error;
};

void api_wait_finished(void *context, const struct api_result *result);

/* Runs the event loop until one JSON request has finished; only for commands. Returns the status,
 * which is 0 without a reply, and fills `error` unless it is 2xx. */
int api_call(struct api *api, const char *method, const char *path, json_object *body,
             json_object **reply, struct error *error);

static inline bool api_succeeded(int status) {
    return http_status_is_success(status);
}
