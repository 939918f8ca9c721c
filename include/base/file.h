#pragma once

#include "base/log.h"

#include <sys/stat.h>

/* For kubeconfigs, certificates, tokens and the config file. */
constexpr size_t SMALL_FILE_LIMIT = 16 << 20;

/* Replaces `contents` with the file's bytes, followed by an uncounted NUL. */
int file_read(const char *path, size_t limit, byte_vector *contents, struct error *error);

/* The trimmed contents of a file such as a sysctl, or NULL if it cannot be read. */
char *file_read_value(const char *path);
/* Replaces the file atomically, and returns once the change is durable. */
int file_replace(const char *path, const void *bytes, size_t size, struct error *error);

/* The fields of stat(2) that show that a file has changed. All zero if it is missing. */
struct file_stamp {
    dev_t device;
    ino_t inode;
    off_t size;
    struct timespec changed;
    bool is_regular;
};

struct file_stamp file_get_stamp(const char *path);
bool file_stamp_equal(const struct file_stamp *a, const struct file_stamp *b);

/* Resolves `path` as if it were written in the file `base_file`. */
char *path_resolve_relative(const char *base_file, const char *path);
