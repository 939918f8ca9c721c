/* Translates a kubeconfig into libcurl options: the proxy, the server's name, certificates and the
 * token. */
#pragma once

#include "base/http.h"
#include "kube/credentials.h"

/* For a prepared transfer of `path`. Credentials go only to an https server. */
void connection_configure(struct transfer *transfer, const struct credentials *credentials,
                          const char *path);
