/* Encodes the rules of a shared chain. */
#pragma once

#include "dataplane/base_chains.h"
#include "dataplane/chain.h"
#include "dataplane/groups.h"

/* The chain must have been declared, and be empty. */
void chain_write_rules(struct batch *batch, const struct chain *chain, const group_vector *groups,
                       const struct rule_settings *settings);
