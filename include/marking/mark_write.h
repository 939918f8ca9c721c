/* The one write that changes a slice's marks. */
#pragma once

#include "kube/api_write.h"

/* Restores every marked endpoint and sets `annotations`, by which the policy then marks again. So
 * no mark outlasts its annotation, even where the policy has been deleted. */
void mark_write_init(struct api_write *write, const struct slice *slice,
                     const struct mark_annotations *annotations);
