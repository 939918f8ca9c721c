#include "base/process.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr size_t OUTPUT_LIMIT = 1 << 20;
constexpr size_t READ_SIZE = 4096;

void process_stop(struct process *process) {
    process->state = PROCESS_IDLE;
    process->child = sd_event_source_disable_unref(process->child);
    replace_string(&process->exit_failure, nullptr);
    reader_close(&process->reader);
    timer_close(&process->timer);
    RELEASE(process->output);
}

/* Takes ownership of `owned_failure`. */
static void finish_process(struct process *process, char *owned_failure) {
    AUTO_FREE char *failure = owned_failure;
    AUTO(bytes_release) byte_vector output = process->output;
    process->output = (byte_vector){};
    process_stop(process);
    process->finished(process->context, &output, failure);
}

static void on_timeout(void *context) {
    struct process *process = context;
    /* A descendant of the child may hold the pipe open indefinitely. */
    if (process->state == PROCESS_AWAITING_OUTPUT)
        finish_process(process, TAKE(process->exit_failure));
    else
        finish_process(process, format_string("it did not finish within %s",
                                              duration_to_string(process->timeout).text));
}

static char *describe_exit_failure(const siginfo_t *info) {
    if (info->si_code != CLD_EXITED)
        return format_string("it was ended by signal %d", info->si_status);
    if (info->si_status != 0)
        return format_string("it exited with status %d", info->si_status);
    return nullptr;
}

static int on_child_exit(sd_event_source *source, const siginfo_t *info, void *context) {
    struct process *process = context;
    if (process->state == PROCESS_AWAITING_EXIT) {
        finish_process(process, describe_exit_failure(info));
        return 0;
    }
    assert(process->state == PROCESS_RUNNING);
    process->state = PROCESS_AWAITING_OUTPUT;
    process->exit_failure = describe_exit_failure(info);
    return 0;
}

static void on_output(void *context) {
    struct process *process = context;
    byte_vector *output = &process->output;
    RESERVE(*output, READ_SIZE);
    ssize_t size = read(reader_get_fd(&process->reader), output->items + output->count, READ_SIZE);
    if (size > 0) {
        output->count += (size_t)size;
        if (output->count > OUTPUT_LIMIT)
            finish_process(process, copy_string("it printed more than 1 MiB"));
    } else if (process->state == PROCESS_AWAITING_OUTPUT) {
        finish_process(process, TAKE(process->exit_failure));
    } else {
        assert(process->state == PROCESS_RUNNING);
        process->state = PROCESS_AWAITING_EXIT;
        reader_close(&process->reader);
    }
}

static bool is_overridden(const char *variable, const string_vector *variables) {
    FOR_EACH(override, *variables)
        if (strncmp(variable, *override, strcspn(*override, "=") + 1) == 0)
            return true;
    return false;
}

static int spawn_child(pid_t *pid, const string_vector *arguments, const string_vector *variables,
                       bool interactive, int output_fd) {
    VECTOR(char *) argv = {}, envp = {};
    APPEND(argv, arguments->items, arguments->count);
    PUSH(argv, nullptr);
    FOR_EACH(variable, *variables)
        PUSH(envp, *variable);
    for (char **variable = environ; *variable; variable++)
        if (!is_overridden(*variable, variables))
            PUSH(envp, *variable);
    PUSH(envp, nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t no_signals, all_signals;
    sigemptyset(&no_signals);
    sigfillset(&all_signals);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!interactive)
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* The child must not inherit the signals that the loop blocks, nor the ignored SIGPIPE. */
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &no_signals);
    posix_spawnattr_setsigdefault(&attributes, &all_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error_number =
        posix_spawnp(pid, argv.items[0], &actions, &attributes, argv.items, envp.items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    RELEASE(argv);
    RELEASE(envp);
    return -error_number;
}

/* Kills the child on failure. */
static int watch_child(struct process *process, sd_event *loop, pid_t pid) {
    int result = sd_event_add_child(loop, &process->child, pid, WEXITED, on_child_exit, process);
    if (result < 0) {
        kill(pid, SIGKILL);
        waitpid(pid, nullptr, 0);
        return result;
    }
    loop_check(sd_event_source_set_child_process_own(process->child, true));
    return 0;
}

int process_start(struct process *process, const string_vector *arguments,
                  const string_vector *variables, bool interactive, struct error *error) {
    assert(process->state == PROCESS_IDLE);
    /* Creating the loop sets up SIGCHLD, which must happen before the child can exit. */
    sd_event *loop = loop_get_default();
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return FAIL(error, "%s", strerror(errno));
    pid_t pid;
    int result = spawn_child(&pid, arguments, variables, interactive, pipe_fds[1]);
    close(pipe_fds[1]);
    if (result == 0)
        result = watch_child(process, loop, pid);
    if (result < 0) {
        close(pipe_fds[0]);
        return FAIL(error, "%s", strerror(-result));
    }
    process->state = PROCESS_RUNNING;
    process->pid = pid;
    process->start_time = get_monotonic_time();
    reader_open(&process->reader, pipe_fds[0], on_output, process);
    timer_open(&process->timer, on_timeout, process);
    if (process->timeout)
        timer_start_after(&process->timer, process->timeout);
    return 0;
}
