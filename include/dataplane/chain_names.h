#pragma once

#include "dataplane/chain.h"
#include "dataplane/groups.h"

/* A name that describes the chain, and that no chain with another key has. */
char *chain_make_name(const struct chain *chain, const group_vector *groups);
