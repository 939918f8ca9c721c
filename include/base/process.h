/* Runs a credential helper and collects its standard output, without blocking the loop. */
#pragma once

#include "base/log.h"
#include "base/loop.h"

/* A run is complete once the child has exited and its output has ended, in either order. */
enum process_state {
    PROCESS_IDLE,
    PROCESS_RUNNING,
    PROCESS_AWAITING_EXIT,   /* the output has ended */
    PROCESS_AWAITING_OUTPUT, /* the child has exited, and the pipe has not reached end of file */
};

struct process {
    /* `failure` is NULL if the program succeeded. It may restart or free the process. */
    void (*finished)(void *context, const byte_vector *output, const char *failure);
    void *context;
    usec timeout; /* after which the program is killed; 0 for none */

    enum process_state state;
    pid_t pid;              /* of the last run */
    usec start_time;        /* monotonic */
    sd_event_source *child; /* releasing it kills and reaps the child */
    char *exit_failure;     /* in PROCESS_AWAITING_OUTPUT, NULL if the exit status was 0 */
    struct reader reader;
    struct timer timer;
    byte_vector output;
};

/* `process` must be idle. `variables` override our own environment. Only an `interactive` program
 * inherits our standard input. */
int process_start(struct process *process, const string_vector *arguments,
                  const string_vector *variables, bool interactive, struct error *error);
/* Kills the program without calling `finished`. */
void process_stop(struct process *process);

static inline bool process_is_running(const struct process *process) {
    return process->state != PROCESS_IDLE;
}
