#pragma once

#include "config/config.h"

/* Fails, with the remedy, if frames on a Pod bridge bypass netfilter. A reply from a Pod on the
 * client's own bridge is then never translated back. */
int bridge_netfilter_check(const struct config *config, struct error *error);
