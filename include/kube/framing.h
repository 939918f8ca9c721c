/* Splits a reply into objects as its bytes arrive, so that no whole list is ever in memory. */
#pragma once

#include "base/log.h"

enum framing {
    FRAMING_LIST,     /* the fields of a protobuf list inside its envelope */
    FRAMING_PREFIXED, /* a protobuf watch: each event follows its 32-bit length */
    FRAMING_LINES,    /* a JSON watch */
};

constexpr uint32_t LIST_METADATA_FIELD = 1;
constexpr uint32_t LIST_ITEM_FIELD = 2;

struct framer {
    enum framing framing;
    /* `field` is 0 outside lists. A negative result ends the reply. */
    int (*visit)(void *context, uint32_t field, const uint8_t *bytes, size_t size,
                 struct error *error);
    void *context;

    VECTOR(uint8_t) pending;
    bool seen_magic, seen_list;
    uint64_t list_bytes_remaining;
    size_t searched_size; /* how much of `pending` is known to contain no newline */
};

int framer_feed(struct framer *framer, const void *bytes, size_t size, struct error *error);
/* Whether the input may end here. */
bool framer_is_complete(const struct framer *framer);
/* Prepares it for another reply. */
void framer_reset(struct framer *framer);
