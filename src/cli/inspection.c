#include "cli/inspection.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

/* A slow server gets a longer pause, so that --watch adds little to its load. */
constexpr usec MIN_REFRESH_DELAY = SECOND;
constexpr usec MAX_REFRESH_DELAY = 10 * SECOND;
constexpr int REFRESH_DELAY_FACTOR = 3;

static int fetch_and_print(const struct view *view, struct view_style style, usec *duration) {
    struct error error;
    usec start_time = get_monotonic_time();
    AUTO_JSON json_object *result = view->fetch(view->context, &error);
    *duration = get_monotonic_time() - start_time;
    if (style.watches && !style.is_json && isatty(STDOUT_FILENO))
        clear_terminal();
    if (!result)
        return report_command_failure(EXIT_FAILURE, &error);
    if (style.is_json)
        print_json(result);
    else
        view->print(view->context, result);
    return EXIT_SUCCESS;
}

int view_show(const struct view *view, struct view_style style) {
    usec duration;
    int status = fetch_and_print(view, style, &duration);
    /* After one success, --watch continues across a restart of the server. */
    while (style.watches && status == EXIT_SUCCESS) {
        putchar('\n');
        if (fflush(stdout) != 0 || ferror(stdout))
            break;
        usec delay = MAX(REFRESH_DELAY_FACTOR * duration, MIN_REFRESH_DELAY);
        shift_session_sleep(MIN(delay, MAX_REFRESH_DELAY));
        fetch_and_print(view, style, &duration);
    }
    return status;
}
