/* The API server's address and the client's credentials, from a kubeconfig or a Pod's environment.
 */
#pragma once

#include "base/document.h"

/* A certificate, key or token, given inline or as a file, which may be replaced at any time. */
struct credential_source {
    char *path;
    byte_vector data;
};

struct exec_plugin {
    char *api_version;
    string_vector arguments;   /* the command first */
    string_vector environment; /* NAME=value */
    char *install_hint;
    bool never_interactive;
    json_object *cluster; /* spec.cluster of its input, if provideClusterInfo is set */
};

enum { CREDENTIAL_CA, CREDENTIAL_CERTIFICATE, CREDENTIAL_KEY, CREDENTIAL_TOKEN, CREDENTIAL_COUNT };

struct kubeconfig {
    char *server; /* without a slash at the end */
    char *tls_server_name;
    char *proxy_url; /* from the file or the environment; NULL for a direct connection */
    bool insecure;
    struct credential_source sources[CREDENTIAL_COUNT];
    struct exec_plugin exec;
};

struct kubeconfig_request {
    const char *path, *context, *master;
    bool uses_kubectl_defaults; /* without a path, look in $KUBECONFIG and ~/.kube/config first */
};

int kubeconfig_load(const struct kubeconfig_request *request, struct kubeconfig *config,
                    struct error *error);
void kubeconfig_release(struct kubeconfig *config);
