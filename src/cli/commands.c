#include "cli/commands.h"

#include <signal.h>

char **program_arguments;

bool is_invoked_as(const char *name) {
    return strings_equal(program_invocation_short_name, name);
}

bool is_kubectl_plugin() {
    return is_invoked_as("kubectl-zoneshift");
}

int report_command_failure(int status, const struct error *error) {
    log_error("%s", error->message);
    return status;
}

void set_up_service_loop(sd_event_signal_handler_t handler, void *context) {
    sd_event_set_watchdog(loop_get_default(), true);
    static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};
    FOR_EACH_IN(signal_number, signal_numbers, COUNT_OF(signal_numbers)) {
        block_signal(*signal_number);
        loop_check(
            sd_event_add_signal(loop_get_default(), nullptr, *signal_number, handler, context));
    }
}
