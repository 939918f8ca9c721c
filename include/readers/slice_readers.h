/* Finds out who reads EndpointSlices instead of using Service addresses: the backends of Ingresses
 * and Gateway API routes, and whether a mesh is installed. */
#pragma once

#include "kube/api.h"

struct slice_readers;

/* Calls `changed` after each change of `slice_readers_get_version()`. With `is_quiet` it logs no
 * failures, for a command that closes it after its first sync. */
struct slice_readers *slice_readers_open(struct api *api, bool is_quiet, struct callback changed);
/* True once each source has been read, or was found absent or forbidden. */
bool slice_readers_have_synced(const struct slice_readers *readers);
/* Increases when the result of any other function here changes. */
uint64_t slice_readers_get_version(const struct slice_readers *readers);
/* Whether an Ingress or a route names the Service "namespace/name" as a backend. */
bool slice_readers_have_backend(const struct slice_readers *readers, const char *service_key);
/* Why any Service may have such a reader, as in "the API group networking.istio.io is installed" or
 * "ingresses cannot be listed". NULL if the backends are all. The string is static. */
const char *slice_readers_get_all_services_reason(const struct slice_readers *readers);
/* Accepts NULL. */
void slice_readers_free(struct slice_readers *readers);
