/* The agent's settings, from kube-proxy's flags or its KubeProxyConfiguration. */
#pragma once

#include "base/address.h"
#include "base/document.h"
#include "config/flags.h"

#define DEFAULT_RUNTIME_DIRECTORY "/run/zoneproxy"

enum pod_detection {
    POD_DETECTION_CLUSTER_CIDR,
    POD_DETECTION_NODE_CIDR,
    POD_DETECTION_BRIDGE,
    POD_DETECTION_INTERFACE_PREFIX
};

struct listen_address {
    struct address address;
    uint16_t port; /* 0 turns the listener off */
};

struct conntrack_config {
    int64_t max_per_core, min;
    usec tcp_established_timeout, tcp_close_wait_timeout, udp_timeout, udp_stream_timeout;
    bool tcp_be_liberal;
};

struct probe_config {
    bool enabled;
    int64_t port, failure_threshold, success_threshold;
    usec period, timeout, hold_down;
    usec reset_delay; /* 0 never resets */
};

/* The gates that kube-proxy 1.37 lets users change and that matter to zoneproxy. */
struct feature_gates {
    bool allow_external_ips;
    bool nftables_localhost_node_ports; /* only selects a notice */
};

struct config {
    /* As they were given. */
    char *file, *kubeconfig, *master, *manifests;
    char *runtime_directory, *state_directory;
    char *hostname_override, *bind_address, *mode;
    char *cluster_cidr, *detect_local_mode, *pod_bridge, *pod_interface_prefix;
    char *node_port_addresses;
    bool localhost_node_ports; /* only selects a notice */
    char *feature_gates;       /* NAME=BOOL, comma-separated */
    char *healthz_bind_address, *metrics_bind_address;
    int64_t healthz_port, metrics_port;
    bool bind_hard_fail;
    bool masquerade_all;
    int64_t masquerade_bit;
    usec sync_period;
    struct conntrack_config conntrack;
    struct probe_config probe;
    bool ejects_endpoints;
    char *default_routing;
    bool is_zone_aware_by_default; /* from `default_routing` */
    int64_t oom_score_adjustment, verbosity;
    char *logging_format;
    bool cleanup, init_only, wait_for_credentials;
    char *write_config_to;

    /* Derived from the settings above. */
    char *node_name;
    bool from_files;
    struct address node_ip; /* an any-address unless it replaces the Node's own */
    enum pod_detection pod_detection;
    cidr_vector cluster_cidrs;
    bool node_ports_on_primary;   /* in addition to node_port_ranges */
    cidr_vector node_port_ranges; /* normalized, with "all" and "localhost" expanded */
    struct feature_gates gates;
    struct listen_address healthz, metrics;

    json_object *effective; /* every setting that has a field, for /configz */
    string_vector notices;  /* for the log, once it is set up */
};

/* The modes iptables and ipvs, which also open the host firewall. */
static inline bool follows_iptables_mode(const struct config *config) {
    return !strings_equal(config->mode, "nftables");
}

/* settings.c */

enum setting_trait {
    SETTING_OVERRIDES_FILE =
        1 << 0, /* the flag applies even with --config, and overrides the file */
    SETTING_ZERO_IS_VALID = 1 << 1, /* a zero in the file does not select the default */
    SETTING_PER_MODE = 1 << 2,      /* the field lies in the section of kube-proxy's mode */
    SETTING_BOOL_MAP = 1 << 3,      /* NAME=BOOL pairs in the flag, a mapping in the file */
};

extern const struct flag_table agent_flags;

/* config.c */

/* `as_kube_proxy` gives the defaults of kube-proxy's default mode, as a config file does.
 * `config` must be released after a failure too. */
int config_load(const struct arguments *arguments, bool as_kube_proxy, struct config *config,
                struct error *error);
void config_release(struct config *config);

/* feature_gates.c */

/* Converts the config file's `mapping` to the flag's syntax. `*pairs` is NULL if it is empty. */
int feature_gates_format(json_object *mapping, char **pairs, struct error *error);
/* Adds each NAME=BOOL of `pairs`, which may be NULL, to `mapping`. A later pair replaces an earlier
 * one. */
int feature_gates_parse(const char *pairs, json_object *mapping, struct error *error);
/* Sets `config->gates`, and adds a notice for the gates that have no effect. */
int feature_gates_resolve(struct config *config, struct error *error);

/* resolve.c */

/* Checks the settings against each other and sets the derived members. */
int config_resolve(struct config *config, struct error *error);
