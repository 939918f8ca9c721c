/* The sysctls that decide what conntrack reports about new entries. One that cannot be read counts
 * as disabled. */
#pragma once

/* Whether nf_conntrack_acct gives them byte and packet counters. */
bool conntrack_has_accounting();
/* Whether nf_conntrack_events lets them send events. */
bool conntrack_has_events();
