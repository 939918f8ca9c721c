/* The clients on this node that have had a direct connection to a marked endpoint. Only theirs are
 * rebalanced: any other client may have chosen its backend on purpose. It does no I/O. */
#pragma once

#include "drain/marked_endpoints.h"

struct direct_service {
    const char *key;               /* interned */
    struct frontend first_backend; /* identifies the pool, and gives the port of all its backends */
};

/* All zero is valid. */
struct direct_clients {
    struct direct_client *by_address;
    uint32_t service_count; /* of all clients */
};

/* Does nothing beyond a limit. */
void direct_clients_add(struct direct_clients *clients, const struct address *address,
                        const struct marked_endpoint *endpoint);
/* Returns the Services of the client at `address`, and sets `*count`. */
const struct direct_service *direct_clients_find(const struct direct_clients *clients,
                                                 const struct address *address, size_t *count);
void direct_clients_release(struct direct_clients *clients);
