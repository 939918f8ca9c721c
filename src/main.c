#include "cli/commands.h"
#include "config/config.h"
#include "version.h"

#include <signal.h>
#include <stdio.h>

static const struct command *const commands[] = {
    &run_command,           &check_command,         &shift_plan_command,   &shift_start_command,
    &shift_list_command,    &shift_extend_command,  &shift_cancel_command, &pool_plan_command,
    &pool_drain_command,    &pool_status_command,   &pool_pause_command,   &pool_resume_command,
    &pool_rollback_command, &pool_complete_command, &status_command,       &top_command,
    &explain_command,       &events_command,        &render_command,       &controller_command,
    &cleanup_command,
};

/* The commands of this group are the kubectl plugin's without the group's name. */
static const char plugin_group[] = "shift";

/* The name under which this invocation offers `command`, or NULL if it does not. */
static const char *get_invocation_name(const struct command *command) {
    if (!is_kubectl_plugin())
        return command->name;
    const char *separator = strchr(command->name, ' ');
    if (!separator)
        return command->has_cluster_form ? command->name : nullptr;
    AUTO_FREE char *group = format_string("%.*s", (int)(separator - command->name), command->name);
    return strings_equal(group, plugin_group) ? separator + 1 : command->name;
}

static const char *get_program_name() {
    return is_kubectl_plugin() ? "kubectl zoneshift" : "zoneproxy";
}

/* `prefix` is a group's name followed by a space, or "" for the top level. */
static bool has_name_prefix(const struct command *command, const char *prefix) {
    const char *name = get_invocation_name(command);
    return name && strncmp(name, prefix, strlen(prefix)) == 0;
}

static void print_commands(FILE *stream, const char *prefix) {
    fprintf(stream, "Usage: %s COMMAND [FLAGS]\n\n", get_program_name());
    FOR_EACH_IN(command, commands, COUNT_OF(commands))
        if (has_name_prefix(*command, prefix))
            fprintf(stream, "  %-15s%s\n", get_invocation_name(*command), (*command)->summary);
    fprintf(
        stream,
        "\nEach command has --help. Exit status: 0 success, 1 failure, 2 usage error, 3 a risk.\n");
}

static void print_help(const struct command *command) {
    printf("Usage: %s %s%s%s [FLAGS]\n\n%s.\n\n", get_program_name(), get_invocation_name(command),
           command->operands ? " " : "", string_or_default(command->operands, ""),
           command->summary);
    flags_print_help(*command->flags);
    if (command->takes_agent_flags)
        printf("It also takes the flags of zoneproxy run, such as --config and "
               "--hostname-override.\n");
    printf("%sExample:\n  %s\n", command->flags->count ? "\n" : "", command->example);
}

static int execute_command(const struct command *command, int argc, char **argv) {
    VECTOR(struct flag) all_flags = {};
    if (command->takes_agent_flags)
        APPEND(all_flags, agent_flags.flags, agent_flags.count);
    FOR_EACH_IN(flag, command->flags->flags, command->flags->count)
        PUSH(all_flags, *flag);
    AUTO_FREE struct flag *flags = all_flags.items;
    struct flag_table table = {.flags = flags, .count = all_flags.count};
    AUTO(arguments_release) struct arguments arguments = {};
    struct error error;
    int result = arguments_parse(&arguments, table, argc, argv, &error);
    if (result == 0 && arguments.help) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (result == 0 && arguments.operands.count > command->operand_limit)
        result = FAIL(&error, "unexpected argument \"%s\"",
                      arguments.operands.items[command->operand_limit]);
    if (result == 0)
        return command->run(&arguments);
    log_error("%s; see %s %s --help", error.message, get_program_name(),
              get_invocation_name(command));
    return EXIT_USAGE;
}

static bool is_help_request(const char *word) {
    return strings_equal(word, "help") || strings_equal(word, "--help") ||
           strings_equal(word, "-h");
}

static const struct command *find_command(const char *name) {
    FOR_EACH_IN(command, commands, COUNT_OF(commands))
        if (get_invocation_name(*command) && strings_equal(get_invocation_name(*command), name))
            return *command;
    return nullptr;
}

static bool has_group(const char *prefix) {
    FOR_EACH_IN(command, commands, COUNT_OF(commands))
        if (has_name_prefix(*command, prefix))
            return true;
    return false;
}

/* Handles a `word` that names no command after `prefix`. */
static int report_usage(const char *prefix, const char *word) {
    if (string_is_empty(word)) {
        print_commands(stderr, prefix);
        return EXIT_USAGE;
    }
    if (is_help_request(word)) {
        print_commands(stdout, prefix);
        return EXIT_SUCCESS;
    }
    log_error("unknown command \"%s\"; see %s %s--help", word, get_program_name(), prefix);
    return EXIT_USAGE;
}

/* argv[1], if present, is the word of a command's name that follows `prefix`. */
static int dispatch_word(const char *prefix, int argc, char **argv) {
    const char *word = argc > 1 ? argv[1] : "";
    AUTO_FREE char *name = format_string("%s%s", prefix, word);
    const struct command *command = find_command(name);
    return command ? execute_command(command, argc - 1, argv + 1) : report_usage(prefix, word);
}

static int dispatch_command(int argc, char **argv) {
    if (argc > 1 && (strings_equal(argv[1], "--version") || strings_equal(argv[1], "version"))) {
        puts("zoneproxy " VERSION);
        return EXIT_SUCCESS;
    }
    if (is_invoked_as("kube-proxy"))
        return execute_command(&run_command, argc, argv);
    AUTO_FREE char *prefix = format_string("%s ", argc > 1 ? argv[1] : "");
    if (has_group(prefix))
        return dispatch_word(prefix, argc - 1, argv + 1);
    return dispatch_word("", argc, argv);
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN);
    program_arguments = argv;
    int status = dispatch_command(argc, argv);
    if (fflush(stdout) == 0 || errno == EPIPE)
        return status;
    log_error("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
