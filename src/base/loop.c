#include "base/loop.h"

#include "base/log.h"

#include <signal.h>
#include <unistd.h>

constexpr usec READER_PAUSE = 100 * MILLISECOND;

void loop_check(int result) {
    if (result >= 0)
        return;
    log_error("the event loop failed: %s", strerror(-result));
    _exit(EXIT_FAILURE);
}

void block_signal(int signal_number) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal_number);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

sd_event *loop_get_default() {
    static sd_event *instance;
    if (instance)
        return instance;
    /* sd_event_add_child() needs SIGCHLD blocked in every thread. All other threads start after the
     * loop and inherit this mask. With an inherited SIG_IGN the kernel would discard exit statuses.
     */
    signal(SIGCHLD, SIG_DFL);
    block_signal(SIGCHLD);
    loop_check(sd_event_default(&instance));
    return instance;
}

void loop_run_until(const bool *done) {
    while (!*done)
        loop_check(sd_event_run(loop_get_default(), UINT64_MAX));
}

static bool quitting;
static int quit_status;

int loop_run() {
    loop_run_until(&quitting);
    return quit_status;
}

bool loop_is_quitting() {
    return quitting;
}

void loop_quit(int status) {
    quitting = true;
    quit_status = status;
}

static int on_timer(sd_event_source *source, uint64_t time, void *context) {
    callback_run(((struct timer *)context)->fired);
    return 0;
}

static void open_timer_on_clock(struct timer *timer, clockid_t clock, struct callback fired) {
    timer->fired = fired;
    /* An accuracy of 0 would mean 250 ms. */
    loop_check(sd_event_add_time(loop_get_default(), &timer->source, clock, UINT64_MAX, 1, on_timer,
                                 timer));
    timer_stop(timer);
}

void timer_open(struct timer *timer, void (*fired)(void *), void *context) {
    open_timer_on_clock(timer, CLOCK_MONOTONIC,
                        (struct callback){.function = fired, .context = context});
}

void timer_open_wall(struct timer *timer, void (*fired)(void *), void *context) {
    open_timer_on_clock(timer, CLOCK_REALTIME,
                        (struct callback){.function = fired, .context = context});
}

void timer_set_highest_priority(struct timer *timer) {
    loop_check(sd_event_source_set_priority(timer->source, SD_EVENT_PRIORITY_IMPORTANT));
}

void timer_start_at(struct timer *timer, usec time) {
    if (time == NEVER) {
        timer_stop(timer);
        return;
    }
    loop_check(sd_event_source_set_time(timer->source, time < 0 ? 0 : (uint64_t)time));
    loop_check(sd_event_source_set_enabled(timer->source, SD_EVENT_ONESHOT));
}

void timer_start_after(struct timer *timer, usec delay) {
    timer_start_at(timer, get_monotonic_time() + delay);
}

void timer_start_within(struct timer *timer, usec delay) {
    usec deadline = get_monotonic_time() + delay;
    uint64_t current_deadline;
    loop_check(sd_event_source_get_time(timer->source, &current_deadline));
    if (!timer_is_running(timer) || deadline < (usec)current_deadline)
        timer_start_at(timer, deadline);
}

void timer_stop(struct timer *timer) {
    loop_check(sd_event_source_set_enabled(timer->source, SD_EVENT_OFF));
}

bool timer_is_running(const struct timer *timer) {
    return sd_event_source_get_enabled(timer->source, nullptr) > 0;
}

void timer_close(struct timer *timer) {
    timer->source = sd_event_source_disable_unref(timer->source);
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
    callback_run(((struct reader *)context)->readable);
    return 0;
}

void reader_open(struct reader *reader, int fd, void (*readable)(void *), void *context) {
    *reader = (struct reader){.readable = {.function = readable, .context = context}};
    loop_check(
        sd_event_add_io(loop_get_default(), &reader->source, fd, EPOLLIN, on_readable, reader));
    loop_check(sd_event_source_set_io_fd_own(reader->source, true));
}

int reader_get_fd(const struct reader *reader) {
    return sd_event_source_get_io_fd(reader->source);
}

static void resume_reader(void *context) {
    const struct reader *reader = context;
    loop_check(sd_event_source_set_enabled(reader->source, SD_EVENT_ON));
}

void reader_pause(struct reader *reader) {
    if (!reader->resume_timer.source)
        timer_open(&reader->resume_timer, resume_reader, reader);
    loop_check(sd_event_source_set_enabled(reader->source, SD_EVENT_OFF));
    timer_start_after(&reader->resume_timer, READER_PAUSE);
}

void reader_close(struct reader *reader) {
    timer_close(&reader->resume_timer);
    reader->source = sd_event_source_disable_unref(reader->source);
}
