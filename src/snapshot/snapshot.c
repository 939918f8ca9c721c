#include "snapshot/snapshot.h"

#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

/* Increment this with any change to the records but a new optional field. */
constexpr int FORMAT_VERSION = 5;
constexpr usec MAINTENANCE_PERIOD = SECOND;
constexpr size_t JOURNAL_EXTRA_SIZE = 1 << 20;
constexpr size_t READ_SIZE = 256 << 10;

static char *build_identity(const struct cluster *cluster, const char *source) {
    AUTO_FREE char *boot_id = file_read_value("/proc/sys/kernel/random/boot_id");
    uint64_t namespace_cookie = 0;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return nullptr;
    int result = getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &namespace_cookie,
                            &(socklen_t){sizeof(namespace_cookie)});
    close(fd);
    if (result < 0 || !boot_id)
        return nullptr;
    return format_string(
        "zoneproxy snapshot %d, boot %s, namespace %" PRIu64 ", node %s, server %s\n",
        FORMAT_VERSION, boot_id, namespace_cookie, cluster->self->object.key, source);
}

static void close_file(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* A file that lacks a change would roll the rules back, so it is deleted. */
static void discard_file(struct snapshot *snapshot, int error_number) {
    if (error_number)
        log_once(&snapshot->write_failure, LOG_WARNING,
                 "cannot write %s: %s; a restart will need the API server", snapshot->path,
                 strerror(error_number));
    close_file(&snapshot->fd);
    unlink(snapshot->path);
}

struct writer {
    int fd, error_number;
    byte_vector bytes;
    size_t size;
};

static void flush_writer(void *context) {
    struct writer *writer = context;
    if (!writer->error_number) {
        ssize_t written = write(writer->fd, writer->bytes.items, writer->bytes.count);
        if (written != (ssize_t)writer->bytes.count)
            writer->error_number = written < 0 ? errno : ENOSPC;
    }
    writer->size += writer->bytes.count;
    writer->bytes.count = 0;
}

static void write_whole_file(struct snapshot *snapshot) {
    AUTO_FREE char *temporary_path = format_string("%s.new", snapshot->path);
    struct writer writer = {
        .fd = open(temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC | O_NOFOLLOW,
                   0600)};
    writer.error_number = writer.fd < 0 ? errno : 0;
    append_string(&writer.bytes, "%s", snapshot->identity);
    APPEND(writer.bytes, (const char *)&snapshot->ruleset_id, sizeof(snapshot->ruleset_id));
    snapshot->health_version = snapshot->state.health->version;
    records_write_all(&snapshot->state, &writer.bytes,
                      (struct callback){.function = flush_writer, .context = &writer});
    flush_writer(&writer);
    RELEASE(writer.bytes);
    if (!writer.error_number && rename(temporary_path, snapshot->path) < 0)
        writer.error_number = errno;
    close_file(&snapshot->fd);
    snapshot->fd = writer.fd;
    snapshot->size = snapshot->compact_size = writer.size;
    if (writer.error_number) {
        unlink(temporary_path);
        discard_file(snapshot, writer.error_number);
        timer_start_after(&snapshot->timer, MINUTE);
    }
}

static void append_changes(struct snapshot *snapshot, const struct cluster_changes *changes) {
    struct writer writer = {.fd = snapshot->fd};
    records_write_changes(&snapshot->state, changes, snapshot->health_version, &writer.bytes);
    snapshot->health_version = snapshot->state.health->version;
    if (writer.bytes.count)
        flush_writer(&writer);
    RELEASE(writer.bytes);
    snapshot->size += writer.size;
    if (writer.error_number)
        discard_file(snapshot, writer.error_number);
}

/* Compacts the file between syncs, and records health changes that need no sync. */
static void maintain_file(void *context) {
    struct snapshot *snapshot = context;
    timer_start_after(&snapshot->timer, MAINTENANCE_PERIOD);
    if (snapshot->fd < 0 || snapshot->size > 2 * snapshot->compact_size + JOURNAL_EXTRA_SIZE)
        write_whole_file(snapshot);
    else
        append_changes(snapshot, nullptr);
}

void snapshot_record(struct snapshot *snapshot, const struct cluster_changes *changes,
                     bool has_new_lists) {
    if (snapshot->lock < 0)
        return;
    bool is_first = !timer_is_running(&snapshot->timer);
    if (is_first && has_new_lists)
        discard_file(snapshot, 0);
    else if (snapshot->fd >= 0)
        append_changes(snapshot, changes);
    if (is_first)
        timer_start_after(&snapshot->timer, 0);
}

static bool read_header(struct snapshot *snapshot, uint64_t ruleset_id) {
    size_t length = strlen(snapshot->identity);
    AUTO_FREE char *header = allocate_zeroed(length, 1);
    uint64_t stored_ruleset_id;
    snapshot->size = length + sizeof(stored_ruleset_id);
    if (read(snapshot->fd, header, length) != (ssize_t)length ||
        memcmp(header, snapshot->identity, length) != 0 ||
        read(snapshot->fd, &stored_ruleset_id, sizeof(stored_ruleset_id)) !=
            sizeof(stored_ruleset_id) ||
        (ruleset_id && ruleset_id != stored_ruleset_id))
        return false;
    snapshot->ruleset_id = stored_ruleset_id;
    return true;
}

static bool read_records(struct snapshot *snapshot) {
    AUTO(bytes_release) byte_vector pending = {};
    for (;;) {
        RESERVE(pending, READ_SIZE);
        ssize_t length = read(snapshot->fd, pending.items + pending.count, READ_SIZE);
        /* A truncated record belongs to a sync that never reached its commit. */
        if (length <= 0)
            return length == 0 && ftruncate(snapshot->fd, (off_t)snapshot->size) == 0;
        pending.count += (size_t)length;
        size_t consumed_size = records_read(&snapshot->state, pending.items, pending.count);
        if (consumed_size == SIZE_MAX)
            return false;
        snapshot->size += consumed_size;
        pending.count -= consumed_size;
        memmove(pending.items, pending.items + consumed_size, consumed_size ? pending.count : 0);
    }
}

bool snapshot_restore(struct snapshot *snapshot, uint64_t ruleset_id) {
    if (snapshot->lock < 0)
        return false;
    snapshot->fd = open(snapshot->path, O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    /* The versions record ends the first full copy, so without it the file is incomplete. */
    if (snapshot->fd >= 0 && read_header(snapshot, ruleset_id) && read_records(snapshot) &&
        !string_is_empty(*snapshot->state.versions[KIND_SLICE]))
        return true;
    FOR_EACH_IN(version, snapshot->state.versions, KIND_COUNT)
        replace_string(*version, nullptr);
    cluster_clear(snapshot->state.cluster);
    health_reset(snapshot->state.health);
    discard_file(snapshot, 0);
    return false;
}

void snapshot_open(struct snapshot *snapshot, const char *directory, const char *source) {
    snapshot->path = format_string("%s/" SNAPSHOT_FILE, directory);
    snapshot->identity = build_identity(snapshot->state.cluster, source);
    snapshot->fd = -1;
    timer_open(&snapshot->timer, maintain_file, snapshot);
    mkdir(directory, 0700);
    snapshot->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* An agent of another namespace may hold the lock. */
    if (!snapshot->identity || flock(snapshot->lock, LOCK_EX | LOCK_NB) < 0)
        close_file(&snapshot->lock);
}

void snapshot_close(struct snapshot *snapshot) {
    close_file(&snapshot->fd);
    close_file(&snapshot->lock);
    timer_close(&snapshot->timer);
    free(snapshot->path);
    free(snapshot->identity);
}
