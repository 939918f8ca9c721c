/* The rules with which a base chain looks up a packet's frontend. */
#pragma once

#include "dataplane/rule.h"

#define FRONTENDS_CHAIN "frontends"

/* Only a packet that has a frontend but missed its slot returns from FRONTENDS_CHAIN. */
static inline void write_frontend_lookup(struct batch *batch, const char *chain) {
    constexpr uint32_t miss_timeout_seconds = 1;
    rule_jump(rule_begin(batch, chain), FRONTENDS_CHAIN);
    struct rule rule = rule_begin(batch, chain);
    do_update_set(rule, SET_MISSED, miss_timeout_seconds);
    rule_end(rule);
}
