#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int read_all(int fd, size_t limit, byte_vector *bytes) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    if ((size_t)status.st_size > limit)
        return -EFBIG;
    RESERVE(*bytes, (size_t)status.st_size + 4096);
    for (;;) {
        RESERVE(*bytes, 4096);
        ssize_t length = read(fd, bytes->items + bytes->count, bytes->capacity - bytes->count);
        if (length < 0)
            return -errno;
        if (length == 0) {
            bytes->items[bytes->count] = '\0';
            return 0;
        }
        bytes->count += (size_t)length;
        if (bytes->count > limit)
            return -EFBIG;
    }
}

int file_read(const char *path, size_t limit, byte_vector *contents, struct error *error) {
    byte_vector bytes = {};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int result = fd < 0 ? -errno : read_all(fd, limit, &bytes);
    if (fd >= 0)
        close(fd);
    if (result == 0) {
        RELEASE(*contents);
        *contents = bytes;
        return 0;
    }
    RELEASE(bytes);
    if (result == -EFBIG)
        error_set(error, "%s is larger than the limit of %zu MiB", path, limit >> 20);
    else
        error_set(error, "cannot read %s: %s", path, strerror(-result));
    return result;
}

char *file_read_value(const char *path) {
    AUTO(bytes_release) byte_vector text = {};
    struct error ignored;
    return file_read(path, SMALL_FILE_LIMIT, &text, &ignored) < 0
               ? nullptr
               : copy_string(trim_whitespace(text.items));
}

static bool sync_parent_directory(const char *path) {
    AUTO_FREE char *directory = path_resolve_relative(path, ".");
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return synced;
}

int file_replace(const char *path, const void *bytes, size_t size, struct error *error) {
    AUTO_FREE char *temporary_path = format_string("%s.new", path);
    FILE *file = fopen(temporary_path, "we");
    bool written = file && fwrite(bytes, 1, size, file) == size && fflush(file) == 0 &&
                   fsync(fileno(file)) == 0;
    if (file && fclose(file) != 0)
        written = false;
    if (written && rename(temporary_path, path) == 0 && sync_parent_directory(path))
        return 0;
    error_set(error, "cannot write %s: %s", path, strerror(errno));
    unlink(temporary_path);
    return -EIO;
}

struct file_stamp file_get_stamp(const char *path) {
    struct stat status;
    if (stat(path, &status) < 0)
        return (struct file_stamp){};
    return (struct file_stamp){.device = status.st_dev,
                               .inode = status.st_ino,
                               .size = status.st_size,
                               .changed = status.st_ctim,
                               .is_regular = S_ISREG(status.st_mode)};
}

bool file_stamp_equal(const struct file_stamp *a, const struct file_stamp *b) {
    return a->device == b->device && a->inode == b->inode && a->size == b->size &&
           a->changed.tv_sec == b->changed.tv_sec && a->changed.tv_nsec == b->changed.tv_nsec;
}

char *path_resolve_relative(const char *base_file, const char *path) {
    const char *slash = strrchr(base_file, '/');
    if (path[0] == '/' || !slash)
        return copy_string(path);
    return format_string("%.*s/%s", (int)(slash - base_file), base_file, path);
}
