/* The hash table of each kind. */
#include "cluster/cluster.h"

void *cluster_find(const struct cluster *cluster, enum kind kind, const char *key) {
    struct object *object;
    HASH_FIND_STR(cluster->objects[kind], key, object);
    return object;
}

void *object_insert(struct cluster *cluster, enum kind kind, const char *key, const void *contents,
                    size_t size) {
    size_t key_size = strlen(key) + 1;
    struct object *object = memcpy(check_allocation(malloc(size + key_size)), contents, size);
    object->key = memcpy((char *)object + size, key, key_size);
    object->epoch = cluster->epochs[kind];
    HASH_ADD_STR(cluster->objects[kind], key, object);
    return object;
}

void object_delete(struct cluster *cluster, enum kind kind, struct object *object) {
    UNHASH(cluster->objects[kind], object);
    free(object);
}
