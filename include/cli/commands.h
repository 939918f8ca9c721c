/* The subcommands. Each returns the process's exit status. */
#pragma once

#include "base/loop.h"
#include "config/flags.h"

/* For commands that query this node's agent. It needs config/config.h. */
#define RUNTIME_DIRECTORY_FLAG(options_type)                                                       \
    {.name = "runtime-dir",                                                                        \
     .type = FLAG_STRING,                                                                          \
     .offset = offsetof(options_type, runtime_directory),                                          \
     .operand = "DIR",                                                                             \
     .help = "the agent's runtime directory",                                                      \
     .default_value = DEFAULT_RUNTIME_DIRECTORY}

struct command {
    const char *name; /* one word, or a group and a subcommand, as in "shift start" */
    const char *operands;
    size_t operand_limit;
    const char *summary;
    const char *example;
    const struct flag_table *flags;
    int (*run)(const struct arguments *arguments);
    bool takes_agent_flags; /* besides its own */
    bool has_cluster_form;  /* the kubectl plugin offers that form */
};

extern const struct command run_command, cleanup_command, render_command, controller_command;
extern const struct command check_command, status_command, explain_command, events_command;
extern const struct command top_command;
extern const struct command shift_plan_command, shift_start_command, shift_list_command,
    shift_extend_command, shift_cancel_command;
extern const struct command pool_plan_command, pool_drain_command, pool_status_command,
    pool_pause_command, pool_resume_command, pool_rollback_command, pool_complete_command;

/* Removes this node's rules, and returns the exit status. */
int clean_up_node();

/* Logs the error and returns `status`. */
int report_command_failure(int status, const struct error *error);

/* Enables systemd's watchdog, and makes the loop call `handler` on SIGTERM, SIGINT and SIGHUP. */
void set_up_service_loop(sd_event_signal_handler_t handler, void *context);

/* The whole command line, for an agent that re-executes itself. */
extern char **program_arguments;
bool is_invoked_as(const char *name);
bool is_kubectl_plugin();
