/* The names of all Nodes in order. With it, a bitmap can stand for a set of nodes. */
#pragma once

#include "cluster/cluster.h"

struct node_index {
    VECTOR(const char *) names; /* sorted; valid until the cluster's Nodes change */
    char digest[17];            /* equal for equal `names` */
};

struct node_index node_index_build(const struct cluster *cluster);
void node_index_release(struct node_index *index);

/* An empty bitmap, as a string of hexadecimal digits. */
char *node_bitmap_new(size_t node_count);
void node_bitmap_add(char *bitmap, size_t node_index);
/* Accepts any string. */
bool node_bitmap_contains(const char *bitmap, size_t node_index);
