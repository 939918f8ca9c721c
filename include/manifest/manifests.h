/* A directory of YAML and JSON files as a source of objects. */
#pragma once

#include "manifest/manifest_store.h"

constexpr size_t MANIFEST_SIZE_LIMIT = 512 << 20;

struct manifests {
    struct manifest_store store;
    char *directory;
    struct manifest_file *files;
    struct reader notifications;
    VECTOR(struct manifest_file *) check_queue; /* files that may have changed */
    struct timer scan_timer, recheck_timer;
    struct log_filter scan_error;
};

/* Fails if manifests_open() could not list `directory`. */
int manifests_check_directory(const char *directory, struct error *error);
/* Reads `directory` before it returns, then watches it. */
int manifests_open(struct manifests *manifests, struct cluster *cluster, const char *directory,
                   struct error *error);
/* Reads files and directories without watching them. `manifests` needs closing after a failure too.
 */
int manifests_read_once(struct manifests *manifests, struct cluster *cluster,
                        const string_vector *paths, struct error *error);
void manifests_close(struct manifests *manifests);
