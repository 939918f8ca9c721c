/* Leaves gaps between commits under sustained change. iptables and nft restart a dump after any
 * commit to any table, so a program that reads a large ruleset would otherwise never finish. */
#pragma once

#include "base/clock.h"

struct mnl_socket;

/* All zero before the first commit. Times are monotonic. */
struct pacer {
    usec gap; /* 0 while other programs have no rules */
    usec gap_updated_at;
    usec burst_started_at, last_commit_at;
};

void pacer_record_commit(struct pacer *pacer, struct mnl_socket *socket, usec started_at);
/* The earliest time for a commit that is not urgent. */
usec pacer_get_deadline(const struct pacer *pacer, usec now);
