/* The backends that are ejected on this node. Routing reads them, and detects changes by their
 * version numbers. */
#pragma once

#include "base/address.h"

/* In place of a backend's port: it is not ejected, but suspends zone-aware routing. */
constexpr uint16_t SUSPECTED_PORT = 0;

/* A backend of one TCP port of a Service. */
struct ejected_backend {
    const char *port_name; /* interned */
    struct address address;
    uint16_t port;
};

struct service_ejections {
    VECTOR(struct ejected_backend) backends; /* sorted, and never empty */
    uint64_t version;                        /* of the set, at this entry's last change */
    UT_hash_handle hh;
    char service_key[];
};

/* All zero is valid. */
struct ejection_set {
    struct service_ejections *services;
    uint64_t version; /* increases with every change */
};

/* NULL if no backend of the Service is ejected. */
const struct service_ejections *ejection_set_find_service(const struct ejection_set *set,
                                                          const char *service_key);
/* Accepts a NULL `ejections`. */
bool service_ejections_contain(const struct service_ejections *ejections,
                               const struct ejected_backend *backend);
/* Without those that are only suspected. */
size_t service_ejections_count(const struct service_ejections *ejections);
/* `backend` must not be in the set. */
void ejection_set_add(struct ejection_set *set, const char *service_key,
                      const struct ejected_backend *backend);
/* `backend` must be in the set. */
void ejection_set_remove(struct ejection_set *set, const char *service_key,
                         const struct ejected_backend *backend);
void ejection_set_release(struct ejection_set *set);
