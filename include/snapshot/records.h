/* The records of the snapshot file. */
#pragma once

#include "cluster/cluster.h"
#include "cluster/health.h"

/* What the records are written from, or read into. */
struct snapshot_state {
    struct cluster *cluster;
    struct health *health;
    char **versions[KIND_COUNT]; /* where the resource versions are kept */
};

/* Writes `changes`, which may be NULL, and the nodes whose health is newer than `health_version`.
 */
void records_write_changes(const struct snapshot_state *state,
                           const struct cluster_changes *changes, uint64_t health_version,
                           byte_vector *output);
/* Calls `flush` whenever `output` has grown large. */
void records_write_all(const struct snapshot_state *state, byte_vector *output,
                       struct callback flush);
/* Returns how many bytes were whole records, or SIZE_MAX if one is corrupt. */
size_t records_read(const struct snapshot_state *state, const char *bytes, size_t size);
