/* IP addresses of both families as one comparable value. */
#pragma once

#include "base/memory.h"

#include <arpa/inet.h>
#include <endian.h>

enum family { IPV4, IPV6, FAMILY_COUNT };

#define FOR_EACH_FAMILY(family) for (enum family family = IPV4; family < FAMILY_COUNT; family++)

/* IPv4 is held in its mapped form, ::ffff:a.b.c.d. */
struct address {
    uint8_t bytes[16];
};

struct cidr {
    struct address address;
    uint8_t prefix; /* in bits of the family's own width */
};

typedef VECTOR(struct address) address_vector;
typedef VECTOR(struct cidr) cidr_vector;

struct address_string {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

static inline enum family address_get_family(const struct address *address) {
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    return memcmp(address->bytes, mapped, sizeof(mapped)) == 0 ? IPV4 : IPV6;
}

static inline size_t family_get_width(enum family family) {
    return family == IPV4 ? 4 : 16;
}

/* AF_INET or AF_INET6, which netfilter's own family numbers equal. */
static inline uint8_t family_get_number(enum family family) {
    return family == IPV4 ? AF_INET : AF_INET6;
}

static inline const char *family_to_string(enum family family) {
    return family == IPV4 ? "IPv4" : "IPv6";
}

/* The family_get_width() bytes that a packet carries. */
static inline const uint8_t *address_get_wire_bytes(const struct address *address,
                                                    enum family family) {
    return address->bytes + sizeof(address->bytes) - family_get_width(family);
}

static inline bool address_equal(const struct address *a, const struct address *b) {
    return memcmp(a, b, sizeof(*a)) == 0;
}

/* address_compare() for SORT() and SEARCH(). */
int compare_addresses(const void *a, const void *b);

static inline int address_compare(const struct address *a, const struct address *b) {
    uint64_t left_words[2], right_words[2];
    memcpy(left_words, a, sizeof(left_words));
    memcpy(right_words, b, sizeof(right_words));
    size_t half = left_words[0] == right_words[0] ? 1 : 0;
    return COMPARE(be64toh(left_words[half]), be64toh(right_words[half]));
}

static inline struct address address_from_wire(enum family family, const void *wire) {
    struct address address = {.bytes = {[10] = 0xff, [11] = 0xff}};
    if (family == IPV4)
        memcpy(address.bytes + 12, wire, 4);
    else
        memcpy(address.bytes, wire, 16);
    return address;
}

/* 0.0.0.0 or ::. */
static inline struct address address_make_any(enum family family) {
    return address_from_wire(family, &(struct address){});
}

static inline bool address_is_any(const struct address *address) {
    struct address any = address_make_any(address_get_family(address));
    return address_equal(address, &any);
}

bool addresses_contain(const address_vector *addresses, const struct address *address);
void addresses_sort_unique(address_vector *addresses);
bool sorted_addresses_contain(const address_vector *sorted, const struct address *address);
bool addresses_have_family(const address_vector *addresses, enum family family);
/* Parses as Kubernetes does: leading zeros are decimal, and a mapped address is IPv4. */
int address_parse(const char *text, struct address *address);
/* As in a URL, where an IPv6 address is in brackets. */
int address_parse_host(const char *host, struct address *address);
/* "IP:PORT" or "[IPv6]:PORT". */
int address_port_parse(const char *text, struct address *address, uint16_t *port);
struct address_string address_to_string(const struct address *address);
struct address_string address_port_to_string(const struct address *address, uint16_t port);

/* Returns false for a socket address of neither family. */
bool address_from_socket(const struct sockaddr *socket_address, struct address *address);
socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *socket_address);
bool host_has_ipv6();
/* Replaces `addresses` with those on this host's interfaces. If the query fails, as it does
 * without a free file descriptor, these are the addresses of the last one that succeeded. */
void host_get_addresses(address_vector *addresses);
/* Like host_get_addresses(), but up to a second old. The result is valid until the next call. */
const address_vector *host_get_recent_addresses();

/* Trims white space and clears the host bits. */
int cidr_parse(const char *text, struct cidr *cidr);
struct cidr cidr_from_host(const struct address *address);
struct cidr cidr_make_loopback(enum family family);
struct address cidr_get_mask(const struct cidr *cidr);
bool cidr_contains(const struct cidr *cidr, const struct address *address);
bool cidrs_contain(const cidr_vector *cidrs, const struct address *address);
bool cidrs_equal(const cidr_vector *a, const cidr_vector *b);
/* Appends the ranges of `source` that belong to `family`. */
void cidrs_append_family(cidr_vector *target, const cidr_vector *source, enum family family);
/* Sorts, and drops each range that lies inside another. */
void cidrs_normalize(cidr_vector *cidrs);
struct address_string cidr_to_string(const struct cidr *cidr);
