/* Migration of a node from kube-proxy. */
#pragma once

#include "base/log.h"

struct mnl_socket;

/* kube_proxy_detection.c: the process id of a kube-proxy in this network namespace, or 0. */
int kube_proxy_find_process();
/* Fails, with the remedy, while kube-proxy is running. */
int kube_proxy_check_stopped(struct error *error);
/* Fails, with the remedy, if it has left rules that netlink cannot remove. */
int kube_proxy_check_legacy_rules(struct error *error);

/* takeover.c: removes its nftables and iptables-nft rules. Ours must be installed already. */
int takeover_remove_rules(struct mnl_socket *socket, struct error *error);
/* Whether kube-proxy's nftables or iptables-nft rules are present. */
bool takeover_has_kube_proxy_rules(struct mnl_socket *socket);
/* Fails, with the remedy, if removing them would change Calico's dataplane. */
int takeover_check_calico(struct mnl_socket *socket, struct error *error);
