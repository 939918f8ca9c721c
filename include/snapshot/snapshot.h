/* A copy of the cluster model in the runtime directory, for a restart while the API server is down.
 *
 * It is a journal. Each sync appends its changes just before its commit, so the file is never older
 * than the rules. It is only a cache: after any error the agent continues without it. */
#pragma once

#include "base/log.h"
#include "snapshot/records.h"

#define SNAPSHOT_FILE "snapshot"

struct snapshot {
    struct snapshot_state state;
    char *path, *identity;
    uint64_t ruleset_id;     /* shared by the file and the rules built from it */
    uint64_t health_version; /* that the file has */
    int lock, fd;            /* -1 if not open */
    size_t size, compact_size;
    struct log_filter write_failure;
    struct timer timer;
};

/* `source` names the API server. Needs `state` and a new `ruleset_id` to be set. */
void snapshot_open(struct snapshot *snapshot, const char *directory, const char *source);
void snapshot_close(struct snapshot *snapshot);
/* Fills the state from a file of this boot, namespace, node and server. `ruleset_id` is that of the
 * rules in the kernel, or 0 for any. */
bool snapshot_restore(struct snapshot *snapshot, uint64_t ruleset_id);
/* Call before each commit. With `has_new_lists`, the first call starts a new file instead, which is
 * written after the commit. */
void snapshot_record(struct snapshot *snapshot, const struct cluster_changes *changes,
                     bool has_new_lists);
