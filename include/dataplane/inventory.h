/* Reads what the kernel's ruleset holds. */
#pragma once

#include "dataplane/table.h"

/* `restart` is called before each attempt. A dump is repeated if another program changes the
 * ruleset meanwhile. A missing table has no objects. */
int inventory_run_dump(struct mnl_socket *socket, const struct nlmsghdr *request, mnl_cb_t visit,
                       struct callback restart, void *context);
/* Dumps the objects of one type (NFT_MSG_GET...) in `table`. */
int inventory_dump(struct mnl_socket *socket, enum family family, const char *table, uint16_t type,
                   mnl_cb_t visit, struct callback restart, void *context);
/* The names of the named sets or counters in `table`. */
int inventory_list_names(struct mnl_socket *socket, enum family family, const char *table,
                         uint16_t type, string_vector *names);

struct chain_info {
    char *table, *name;
    uint8_t family; /* NFPROTO_... */
    bool is_base_chain, drops_by_policy;
    uint32_t hook;
    int32_t priority;
};
typedef VECTOR(struct chain_info) chain_info_vector;

/* Lists the chains of `family`, an NFPROTO_ value that may be NFPROTO_UNSPEC for all. A NULL
 * `table` selects every table but ours. */
int inventory_list_chains(struct mnl_socket *socket, uint8_t family, const char *table,
                          chain_info_vector *chains);
void chain_infos_release(chain_info_vector *chains);
/* An upper bound on the rules in all tables but ours. */
size_t inventory_count_foreign_rules(struct mnl_socket *socket);
/* The number of its rules and of the jumps to it, or a negative errno. */
int inventory_get_chain_use(struct mnl_socket *socket, enum family family, const char *table,
                            const char *chain);
bool inventory_has_chain(struct mnl_socket *socket, enum family family, const char *table,
                         const char *chain);
bool inventory_has_table(struct mnl_socket *socket, enum family family, const char *table);
/* The ruleset ID that our IPv4 table was written with, or 0. */
uint64_t inventory_get_ruleset_id(struct mnl_socket *socket);

/* Fills one count of new connections for each of the table's groups. */
int inventory_read_counters(struct mnl_socket *socket, const struct table *table, uint64_t *counts);
