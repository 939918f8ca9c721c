#include "dataplane/chain_rules.h"

#include <stdio.h>

static const char *get_target_name(const struct chain *chain, size_t index) {
    return chain_get_name(chain->targets.items[index]);
}

static void write_backends(struct batch *batch, const struct chain *chain,
                           const group_vector *groups) {
    const struct slot_group *slots = chain_get_slots(chain);
    struct rule rule = rule_begin(batch, chain->name);
    do_count(rule, groups->items[slots->group].path);
    do_translate(rule, chain_get_map(chain), group_get_first_slot(slots->group, slots->partition),
                 slots->count);
    rule_end(rule);
}

/* A bucket without weight has no rule. */
static void write_zones(struct batch *batch, const struct chain *chain) {
    uint32_t remaining_weight = 0;
    FOR_EACH_IN(weight, chain->weights, chain->targets.count)
        remaining_weight += *weight;
    assert(remaining_weight > 0);
    for (size_t index = 0; index < chain->targets.count; index++) {
        uint32_t weight = chain->weights[index];
        if (!weight)
            continue;
        struct rule rule = rule_begin(batch, chain->name);
        if (chain->has_percent_weights) {
            char comment[sizeof("4294967295%")];
            snprintf(comment, sizeof(comment), "%u%%", weight);
            rule_set_comment(rule, comment);
        }
        if (weight < remaining_weight)
            match_chance(rule, weight, remaining_weight);
        rule_goto(rule, get_target_name(chain, index));
        remaining_weight -= weight;
    }
}

static void write_by_origin(struct batch *batch, const struct chain *chain,
                            const struct rule_settings *settings) {
    struct rule rule;
    if (can_detect_pods(settings)) {
        rule = rule_begin(batch, chain->name);
        match_pod(rule, settings, IS);
        rule_goto(rule, get_target_name(chain, 0));
    }
    rule = rule_begin(batch, chain->name);
    match_local(rule, FIELD_SOURCE, IS);
    rule_goto(rule, get_target_name(chain, 1));
    rule_goto(rule_begin(batch, chain->name), get_target_name(chain, 2));
}

/* Rules rather than an interval set: they change atomically, and deleting them is cheap. */
static void write_sources(struct batch *batch, const struct chain *chain) {
    FOR_EACH_IN(range, (const struct cidr *)chain->details,
                chain->details_size / sizeof(struct cidr)) {
        struct rule rule = rule_begin(batch, chain->name);
        match_range(rule, FIELD_SOURCE, IS, range);
        rule_verdict(rule, NFT_RETURN);
    }
    rule_verdict(rule_begin(batch, chain->name), NF_DROP);
}

void chain_write_rules(struct batch *batch, const struct chain *chain, const group_vector *groups,
                       const struct rule_settings *settings) {
    struct rule rule;
    switch (chain->key.type) {
    case CHAIN_BACKENDS:
        write_backends(batch, chain, groups);
        break;
    case CHAIN_ZONES:
        write_zones(batch, chain);
        break;
    case CHAIN_REFUSE:
        break;
    case CHAIN_AFFINITY:
        rule_jump(rule_begin(batch, chain->name), AFFINITY_LOOKUP_CHAIN);
        rule_goto(rule_begin(batch, chain->name), get_target_name(chain, 0));
        break;
    case CHAIN_MASQUERADE:
        rule = rule_begin(batch, chain->name);
        do_set_mark(rule, settings->masquerade_mark);
        rule_goto(rule, get_target_name(chain, 0));
        break;
    case CHAIN_BY_ORIGIN:
        write_by_origin(batch, chain, settings);
        break;
    case CHAIN_SOURCES:
        write_sources(batch, chain);
        break;
    case CHAIN_SOURCE_CHECK:
        rule_jump(rule_begin(batch, chain->name), get_target_name(chain, 0));
        rule_goto(rule_begin(batch, chain->name), get_target_name(chain, 1));
        break;
    case CHAIN_RECORD_AFFINITY:
        rule = rule_begin(batch, chain->name);
        do_record_affinity(rule, (uint8_t)chain->details[0], chain->key.number);
        rule_end(rule);
    }
}
