#include "drain/direct_clients.h"

#include "base/intern.h"

constexpr uint32_t MAX_SERVICE_COUNT = 16384;
/* Each connection of a client is compared with all of its Services. A client with more is a proxy
 * that reads the slices, and returns to the target by itself. */
constexpr uint32_t MAX_SERVICES_PER_CLIENT = 32;

struct direct_client {
    struct address address;
    VECTOR(struct direct_service) services;
    UT_hash_handle hh;
};

static struct direct_client *find_client(const struct direct_clients *clients,
                                         const struct address *address) {
    struct direct_client *client;
    HASH_FIND(hh, clients->by_address, address, sizeof(*address), client);
    return client;
}

void direct_clients_add(struct direct_clients *clients, const struct address *address,
                        const struct marked_endpoint *endpoint) {
    if (clients->service_count == MAX_SERVICE_COUNT)
        return;
    struct direct_client *client = find_client(clients, address);
    if (!client) {
        client = NEW(struct direct_client);
        client->address = *address;
        HASH_ADD(hh, clients->by_address, address, sizeof(*address), client);
    }
    if (client->services.count == MAX_SERVICES_PER_CLIENT)
        return;
    FOR_EACH(service, client->services)
        if (service->key == endpoint->service_key &&
            service->first_backend.port == endpoint->backend.port)
            return;
    PUSH(client->services, (struct direct_service){.key = intern_string(endpoint->service_key),
                                                   .first_backend = endpoint->backend});
    clients->service_count++;
}

const struct direct_service *direct_clients_find(const struct direct_clients *clients,
                                                 const struct address *address, size_t *count) {
    const struct direct_client *client = find_client(clients, address);
    *count = client ? client->services.count : 0;
    return client ? client->services.items : nullptr;
}

void direct_clients_release(struct direct_clients *clients) {
    FOR_EACH_HASHED(client, clients->by_address) {
        UNHASH(clients->by_address, client);
        FOR_EACH(service, client->services)
            intern_release(service->key);
        RELEASE(client->services);
        free(client);
    }
    clients->service_count = 0;
}
