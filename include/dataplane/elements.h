/* The netlink encoding of set elements. */
#pragma once

#include "dataplane/sets.h"

/* nft refuses to load a longer comment. */
constexpr int COMMENT_LIMIT = 127;

/* Holds every field; a set's schema picks the ones that make its key. */
struct set_key {
    struct address source;
    struct frontend frontend;
    uint16_t source_port; /* only encoded, never parsed */
    uint32_t slot;
};

struct element {
    struct set_key key;
    const char *chain; /* for a verdict map; NULL drops */
    const struct address *backend;
    uint16_t backend_port;
    const char *comment;
};

void element_add(struct batch *batch, enum set set, const struct element *element);
void element_remove(struct batch *batch, enum set set, const struct set_key *key);

struct nlmsghdr *elements_build_dump_request(struct request *request, enum family family,
                                             enum set set);
struct nlmsghdr *element_build_get_request(struct request *request, enum family family,
                                           const char *table, enum set set,
                                           const struct set_key *key);
/* Visits the elements in one message of a dump. They carry neither chain nor comment. */
void elements_visit(const struct nlmsghdr *message, enum family family, enum set set,
                    void (*visit)(void *context, const struct element *element), void *context);
