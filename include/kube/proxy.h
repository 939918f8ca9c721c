/* Selects the proxy for the API server by the rules of kubectl, which differ from libcurl's. */
#pragma once

#include "base/log.h"

/* Replaces `*proxy_url`, the kubeconfig's proxy-url or NULL, with the URL to give libcurl, or with
 * NULL for a direct connection. Without a proxy-url it reads HTTPS_PROXY or HTTP_PROXY, and
 * NO_PROXY. `server` must be a valid http or https URL. */
int proxy_select(const char *server, char **proxy_url, struct error *error);
