/* What the polls of all nodes say about one active shift. */
#pragma once

#include "controller/model.h"

constexpr uint32_t UNCONFIRMED_NAME_LIMIT = 100;

/* Each node is in exactly one of the first four counts. */
struct confirmations {
    uint32_t confirmed_count;
    uint32_t exempt_count; /* do not answer, and are not Ready or are in a full shift's target */
    uint32_t other_proxy_count;
    uint32_t pending_count;
    uint32_t total_count;

    uint32_t unpolled_count;  /* pending nodes whose first poll has not ended */
    uint32_t outdated_count;  /* pending nodes whose agent applies a partial shift in full */
    uint32_t uncounted_count; /* confirmed nodes that report no count of connections */
    int64_t connection_count;
    string_vector unconfirmed; /* "name (reason)", sorted; at most UNCONFIRMED_NAME_LIMIT */
};

struct confirmations confirmations_collect(const struct controller_model *model,
                                           const struct active_shift *active);
/* Whether `connection_count` includes every node that is not exempt. */
bool confirmations_have_all_connections(const struct confirmations *confirmations);
void confirmations_release(struct confirmations *confirmations);
