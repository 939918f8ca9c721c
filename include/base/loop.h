/* The process's one event loop, on sd-event. */
#pragma once

#include "base/clock.h"

#include <systemd/sd-event.h>

struct callback {
    void (*function)(void *context);
    void *context;
};

static inline void callback_run(struct callback callback) {
    if (callback.function)
        callback.function(callback.context);
}

/* A one-shot timer. It must not move while it is open. */
struct timer {
    sd_event_source *source;
    struct callback fired;
};

/* Calls back while a descriptor is readable, and owns that descriptor. */
struct reader {
    sd_event_source *source;
    struct callback readable;
    struct timer resume_timer; /* opened by the first reader_pause() */
};

/* Blocks the signal in this thread and in those it starts later, so that the loop can read it. */
void block_signal(int signal_number);

/* The first call must precede the start of any thread. */
sd_event *loop_get_default();
/* Runs until loop_quit(), and returns its status. Unlike with sd_event_exit(), sources can still be
 * changed afterwards, which libcurl does as it shuts down. */
int loop_run();
bool loop_is_quitting();
void loop_quit(int status);
/* Runs until `*done`, for commands that wait for one thing at a time. */
void loop_run_until(const bool *done);
/* Exits if `result`, from sd-event, is negative, which means a lack of memory or descriptors. */
void loop_check(int result);

void timer_open(struct timer *timer, void (*fired)(void *), void *context);
/* For deadlines given as a date: such a timer follows steps of the clock. */
void timer_open_wall(struct timer *timer, void (*fired)(void *), void *context);
/* Once expired, the timer is dispatched before all other pending sources. */
void timer_set_highest_priority(struct timer *timer);
void timer_start_at(struct timer *timer, usec time);
void timer_start_after(struct timer *timer, usec delay);
/* Like timer_start_after, but never postpones a running timer. */
void timer_start_within(struct timer *timer, usec delay);
void timer_stop(struct timer *timer);
bool timer_is_running(const struct timer *timer);
void timer_close(struct timer *timer);

void reader_open(struct reader *reader, int fd, void (*readable)(void *), void *context);
int reader_get_fd(const struct reader *reader);
/* Stops the callbacks for 100 ms. A listening socket stays readable while accept() lacks a file
 * descriptor or memory, so without this its callback would run in a busy loop. */
void reader_pause(struct reader *reader);
void reader_close(struct reader *reader);
