/* Reads iptables-legacy, which netlink can neither read nor change. */
#pragma once

#include "base/address.h"

bool legacy_iptables_has_chain(enum family family, const char *table, const char *chain);
/* Whether FORWARD has the policy DROP, or ends in a DROP or REJECT rule. */
bool legacy_iptables_drops_forwarding(enum family family);
