/* Decodes the reply to GetManagedResource of AWS Application Recovery Controller (ARC). */
#pragma once

#include "base/log.h"
#include "cluster/objects.h"

struct arc_shift {
    char *zone_id, *comment;
    enum shift_type type;
    usec expires; /* 0 if ARC reports no expiry */
};

typedef VECTOR(struct arc_shift) arc_shift_vector;

/* Replaces `shifts` with the zones that are shifted now. After a failure they are unchanged. */
int arc_decode_reply(const char *bytes, size_t size, arc_shift_vector *shifts, struct error *error);
void arc_shifts_release(arc_shift_vector *shifts);
