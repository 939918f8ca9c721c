/* Remembers which backends in use are in another zone, for flows that outlast their endpoint. */
#pragma once

#include "base/address.h"

constexpr unsigned CROSS_ZONE_BACKEND_LIMIT = 32768;

enum backend_locality {
    BACKEND_UNLISTED,  /* no slice of the Service has it */
    BACKEND_SAME_ZONE, /* or its zone, or this node's, is unknown */
    BACKEND_CROSS_ZONE,
};

/* All zero is valid. */
struct cross_zone_backends {
    struct cross_zone_backend *table;
};

/* Records a use of `address`, and returns whether it is in another zone or was when last listed. */
bool cross_zone_backends_record_use(struct cross_zone_backends *backends,
                                    const struct address *address, enum backend_locality locality);
/* Removes the backends that have not been used since the last call. */
void cross_zone_backends_remove_unused(struct cross_zone_backends *backends);
void cross_zone_backends_release(struct cross_zone_backends *backends);
