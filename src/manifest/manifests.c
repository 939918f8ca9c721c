/* inotify triggers a check, and stat() determines what has changed. Renames, a ConfigMap's symlink
 * swap and a replaced directory therefore need no special handling. */
#include "manifest/manifests.h"

#include <dirent.h>
#include <sys/inotify.h>
#include <unistd.h>

/* For changes that inotify does not report, such as those to a symlink's target. */
constexpr usec POLL_PERIOD = SECOND;
/* Some editors rename or truncate a file before they write the new content. */
constexpr usec DELETION_GRACE_PERIOD = 150 * MILLISECOND;
/* A file is read when its writer closes it, or has paused for this long. */
constexpr usec WRITE_TIMEOUT = 10 * SECOND;

static bool is_manifest(const char *name) {
    const char *extension = strrchr(name, '.');
    return *name != '.' && extension &&
           (!strcasecmp(extension, ".yaml") || !strcasecmp(extension, ".yml") ||
            !strcasecmp(extension, ".json"));
}

static struct manifest_file *get_or_create_file(struct manifests *manifests, const char *path) {
    struct manifest_file *file;
    HASH_FIND_STR(manifests->files, path, file);
    if (!file) {
        file = NEW(struct manifest_file);
        file->path = copy_string(path);
        HASH_ADD_STR(manifests->files, path, file);
    }
    return file;
}

static struct manifest_file *get_or_create_file_in(struct manifests *manifests,
                                                   const char *directory, const char *name) {
    AUTO_FREE char *path = format_string("%s/%s", directory, name);
    return get_or_create_file(manifests, path);
}

static int find_files(struct manifests *manifests, const char *path) {
    DIR *directory = opendir(path);
    if (!directory)
        return -errno;
    for (const struct dirent *entry = readdir(directory); entry; entry = readdir(directory))
        if (is_manifest(entry->d_name))
            get_or_create_file_in(manifests, path, entry->d_name);
    closedir(directory);
    return 0;
}

static void remove_file(struct manifests *manifests, struct manifest_file *file) {
    manifest_store_drop(&manifests->store, file);
    UNHASH(manifests->files, file);
    free(file->path);
    free(file);
}

static void queue_check(struct manifests *manifests, struct manifest_file *file) {
    if (!file->is_queued)
        PUSH(manifests->check_queue, file);
    file->is_queued = true;
}

static void read_notifications(struct manifests *manifests) {
    alignas(struct inotify_event) char events[16384];
    for (;;) {
        ssize_t size = read(reader_get_fd(&manifests->notifications), events, sizeof(events));
        if (size <= 0)
            return;
        for (const char *cursor = events; cursor < events + size;) {
            const struct inotify_event *event = (const void *)cursor;
            cursor += sizeof(*event) + event->len;
            if (!event->len || strncmp(event->name, "..", 2) == 0)
                timer_start_after(&manifests->scan_timer, 0);
            if (!event->len || !is_manifest(event->name))
                continue;
            struct manifest_file *file =
                get_or_create_file_in(manifests, manifests->directory, event->name);
            if (!(event->mask & (IN_ATTRIB | IN_CREATE)))
                file->writing_since = event->mask & IN_MODIFY ? get_monotonic_time() : 0;
            /* Two writes within one tick of the clock can leave the same stamp. */
            file->stamp = (struct file_stamp){};
            queue_check(manifests, file);
        }
    }
}

static bool is_being_written(const struct manifest_file *file) {
    return file->writing_since && get_monotonic_time() - file->writing_since < WRITE_TIMEOUT;
}

static void read_file(struct manifests *manifests, struct manifest_file *file) {
    AUTO(bytes_release) byte_vector content = {};
    struct error error;
    int result = file_read(file->path, MANIFEST_SIZE_LIMIT, &content, &error);
    /* The content is discarded if the file was modified during the read. */
    read_notifications(manifests);
    if (file->is_queued)
        return;
    /* The next scan retries, because a cause such as EMFILE ends without a change to the file. */
    if (result < 0)
        file->stamp = (struct file_stamp){};
    uint64_t content_hash =
        result < 0 ? (uint64_t)result : hash_bytes(content.items, content.count);
    if (content_hash == file->content_hash)
        return;
    file->content_hash = content_hash;
    if (result < 0 || manifest_store_read(&manifests->store, file, &content, &error) < 0) {
        log_error("%s%s", error.message,
                  file->definitions.count ? "; its last good version stays" : "");
        manifests->store.error_count++;
    }
}

static void check_file(struct manifests *manifests, struct manifest_file *file) {
    file->is_queued = false;
    if (is_being_written(file))
        return;
    struct file_stamp stamp = file_get_stamp(file->path);
    if (stamp.is_regular && stamp.size) {
        file->missing_since = 0;
        if (!file_stamp_equal(&stamp, &file->stamp)) {
            file->stamp = stamp;
            read_file(manifests, file);
        }
        return;
    }
    if (!file->missing_since)
        file->missing_since = get_monotonic_time();
    if (!file->definitions.count ||
        get_monotonic_time() - file->missing_since >= DELETION_GRACE_PERIOD)
        remove_file(manifests, file);
    else
        timer_start_within(&manifests->scan_timer, DELETION_GRACE_PERIOD);
}

static void check_queued_files(void *context) {
    struct manifests *manifests = context;
    read_notifications(manifests);
    /* Files queued during this call wait for the next iteration, so a busy writer cannot block the
     * event loop. */
    typeof(manifests->check_queue) check_queue = manifests->check_queue;
    manifests->check_queue = (typeof(check_queue)){};
    /* If the directory is unreadable, every file would appear deleted. */
    bool is_readable = access(manifests->directory, R_OK | X_OK) == 0;
    FOR_EACH(file, check_queue) {
        if (is_readable)
            check_file(manifests, *file);
        else
            (*file)->is_queued = false;
    }
    RELEASE(check_queue);
    manifest_store_apply(&manifests->store);
    if (manifests->check_queue.count)
        timer_start_after(&manifests->recheck_timer, 0);
}

static int scan_directory(struct manifests *manifests) {
    timer_start_after(&manifests->scan_timer, POLL_PERIOD);
    inotify_add_watch(reader_get_fd(&manifests->notifications), manifests->directory,
                      IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ATTRIB);
    int result = find_files(manifests, manifests->directory);
    if (result < 0)
        return result;
    FOR_EACH_HASHED(file, manifests->files)
        queue_check(manifests, file);
    check_queued_files(manifests);
    return 0;
}

static void on_scan_due(void *context) {
    struct manifests *manifests = context;
    int result = scan_directory(manifests);
    if (result < 0)
        log_once(&manifests->scan_error, LOG_ERR,
                 "cannot read the directory %s: %s; keeping its objects", manifests->directory,
                 strerror(-result));
    else
        log_filter_reset(&manifests->scan_error);
}

static int report_unusable_directory(const char *directory, int error_number, struct error *error) {
    return FAIL(error, "--manifests needs a directory of YAML or JSON files: %s: %s", directory,
                strerror(error_number));
}

int manifests_check_directory(const char *directory, struct error *error) {
    DIR *stream = opendir(directory);
    if (!stream)
        return report_unusable_directory(directory, errno, error);
    closedir(stream);
    return 0;
}

int manifests_open(struct manifests *manifests, struct cluster *cluster, const char *directory,
                   struct error *error) {
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0)
        return FAIL(error, "cannot watch %s: %s; raise fs.inotify.max_user_instances", directory,
                    strerror(errno));
    *manifests = (struct manifests){.store.cluster = cluster, .directory = copy_string(directory)};
    reader_open(&manifests->notifications, fd, check_queued_files, manifests);
    timer_open(&manifests->scan_timer, on_scan_due, manifests);
    timer_open(&manifests->recheck_timer, check_queued_files, manifests);
    int result = scan_directory(manifests);
    if (result == 0)
        return 0;
    manifests_close(manifests);
    return report_unusable_directory(directory, -result, error);
}

int manifests_read_once(struct manifests *manifests, struct cluster *cluster,
                        const string_vector *paths, struct error *error) {
    *manifests = (struct manifests){.store.cluster = cluster};
    FOR_EACH(path, *paths)
        if (find_files(manifests, *path) < 0)
            get_or_create_file(manifests, strings_equal(*path, "-") ? "/dev/stdin" : *path);
    FOR_EACH_HASHED(file, manifests->files) {
        AUTO(bytes_release) byte_vector content = {};
        if (file_read(file->path, MANIFEST_SIZE_LIMIT, &content, error) < 0 ||
            manifest_store_read(&manifests->store, file, &content, error) < 0)
            return -EINVAL;
    }
    manifest_store_apply(&manifests->store);
    return 0;
}

void manifests_close(struct manifests *manifests) {
    FOR_EACH_HASHED(file, manifests->files)
        remove_file(manifests, file);
    manifest_store_apply(&manifests->store);
    reader_close(&manifests->notifications);
    timer_close(&manifests->scan_timer);
    timer_close(&manifests->recheck_timer);
    RELEASE(manifests->check_queue);
    replace_string(&manifests->directory, nullptr);
}
