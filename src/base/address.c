#include "base/address.h"

#include "base/clock.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <unistd.h>

bool addresses_contain(const address_vector *addresses, const struct address *address) {
    FOR_EACH(candidate, *addresses)
        if (address_equal(candidate, address))
            return true;
    return false;
}

int compare_addresses(const void *a, const void *b) {
    return address_compare(a, b);
}

void addresses_sort_unique(address_vector *addresses) {
    SORT_UNIQUE(*addresses, compare_addresses);
}

bool sorted_addresses_contain(const address_vector *sorted, const struct address *address) {
    return SEARCH(*sorted, address, compare_addresses);
}

bool addresses_have_family(const address_vector *addresses, enum family family) {
    FOR_EACH(address, *addresses)
        if (address_get_family(address) == family)
            return true;
    return false;
}

/* Returns the end of a decimal number of at most `limit`, or NULL. */
static const char *parse_byte(const char *text, unsigned limit, uint8_t *number) {
    const char *end = text;
    unsigned value = 0;
    for (; *end >= '0' && *end <= '9' && value <= limit; end++)
        value = value * 10 + (unsigned)(*end - '0');
    *number = (uint8_t)value;
    return end > text && value <= limit ? end : nullptr;
}

/* inet_pton rejects leading zeros and inet_aton reads them as octal. */
static bool parse_dotted_quad(const char *text, uint8_t octets[4]) {
    for (int i = 0; i < 4; i++) {
        text = parse_byte(text, 255, &octets[i]);
        char separator = i < 3 ? '.' : '\0';
        if (!text || *text != separator)
            return false;
        text++;
    }
    return true;
}

int address_parse(const char *text, struct address *address) {
    uint8_t wire[16];
    if (parse_dotted_quad(text, wire) ||
        (!strncasecmp(text, "::ffff:", 7) && parse_dotted_quad(text + 7, wire)))
        *address = address_from_wire(IPV4, wire);
    else if (inet_pton(AF_INET6, text, wire) == 1)
        *address = address_from_wire(IPV6, wire);
    else
        return -EINVAL;
    return 0;
}

int address_parse_host(const char *host, struct address *address) {
    size_t length = strlen(host);
    if (*host != '[' || host[length - 1] != ']')
        return strchr(host, ':') ? -EINVAL : address_parse(host, address);
    AUTO_FREE char *unbracketed = check_allocation(strndup(host + 1, length - 2));
    return address_parse(unbracketed, address);
}

int address_port_parse(const char *text, struct address *address, uint16_t *port) {
    const char *colon = strrchr(text, ':');
    if (!colon || colon[1 + strspn(colon + 1, "0123456789")])
        return -EINVAL;
    AUTO_FREE char *host = check_allocation(strndup(text, (size_t)(colon - text)));
    unsigned long number = strtoul(colon + 1, nullptr, 10);
    if (!number || number > UINT16_MAX || address_parse_host(host, address) < 0)
        return -EINVAL;
    *port = (uint16_t)number;
    return 0;
}

struct address_string address_to_string(const struct address *address) {
    struct address_string string;
    enum family family = address_get_family(address);
    inet_ntop(family_get_number(family), address_get_wire_bytes(address, family), string.text,
              sizeof(string.text));
    return string;
}

struct address_string address_port_to_string(const struct address *address, uint16_t port) {
    struct address_string string;
    snprintf(string.text, sizeof(string.text),
             address_get_family(address) == IPV4 ? "%.45s:%u" : "[%.45s]:%u",
             address_to_string(address).text, port);
    return string;
}

bool address_from_socket(const struct sockaddr *socket_address, struct address *address) {
    const void *generic = socket_address;
    if (socket_address && socket_address->sa_family == AF_INET)
        *address = address_from_wire(IPV4, &((const struct sockaddr_in *)generic)->sin_addr);
    else if (socket_address && socket_address->sa_family == AF_INET6)
        *address = address_from_wire(IPV6, &((const struct sockaddr_in6 *)generic)->sin6_addr);
    else
        return false;
    return true;
}

socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *socket_address) {
    if (address_get_family(address) == IPV4) {
        struct sockaddr_in inet = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&inet.sin_addr, address_get_wire_bytes(address, IPV4), sizeof(inet.sin_addr));
        memcpy(socket_address, &inet, sizeof(inet));
        return sizeof(inet);
    }
    struct sockaddr_in6 inet6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&inet6.sin6_addr, address, sizeof(inet6.sin6_addr));
    memcpy(socket_address, &inet6, sizeof(inet6));
    return sizeof(inet6);
}

bool host_has_ipv6() {
    return access("/proc/net/if_inet6", F_OK) == 0;
}

void host_get_addresses(address_vector *addresses) {
    static address_vector last_result;
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) == 0) {
        last_result.count = 0;
        for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next) {
            struct address address;
            if (address_from_socket(entry->ifa_addr, &address))
                PUSH(last_result, address);
        }
        freeifaddrs(interfaces);
    }
    addresses->count = 0;
    FOR_EACH(address, last_result)
        PUSH(*addresses, *address);
}

const address_vector *host_get_recent_addresses() {
    static address_vector addresses;
    static usec expiry_time;
    usec now = get_monotonic_time();
    if (now >= expiry_time) {
        host_get_addresses(&addresses);
        expiry_time = now + SECOND;
    }
    return &addresses;
}

struct address cidr_get_mask(const struct cidr *cidr) {
    struct address mask = {};
    unsigned bits = cidr->prefix + (address_get_family(&cidr->address) == IPV4 ? 96 : 0);
    memset(mask.bytes, 0xff, bits / 8);
    if (bits % 8)
        mask.bytes[bits / 8] = (uint8_t)(0xff00 >> bits % 8);
    return mask;
}

static struct address apply_mask(const struct address *address, const struct cidr *cidr) {
    struct address result = cidr_get_mask(cidr);
    for (size_t i = 0; i < sizeof(result.bytes); i++)
        result.bytes[i] &= address->bytes[i];
    return result;
}

int cidr_parse(const char *text, struct cidr *cidr) {
    AUTO_FREE char *copy = copy_string(text);
    char *prefix = trim_whitespace(copy);
    const char *host = strsep(&prefix, "/");
    struct cidr parsed;
    if (!prefix || address_parse(host, &parsed.address) < 0)
        return -EINVAL;
    bool written_as_ipv6 = strchr(host, ':');
    const char *end = parse_byte(prefix, written_as_ipv6 ? 128 : 32, &parsed.prefix);
    if (!end || *end)
        return -EINVAL;
    if (written_as_ipv6 && address_get_family(&parsed.address) == IPV4) {
        if (parsed.prefix < 96)
            return -EINVAL;
        parsed.prefix -= 96;
    }
    parsed.address = apply_mask(&parsed.address, &parsed);
    *cidr = parsed;
    return 0;
}

struct cidr cidr_from_host(const struct address *address) {
    return (struct cidr){.address = *address,
                         .prefix = (uint8_t)(family_get_width(address_get_family(address)) * 8)};
}

struct cidr cidr_make_loopback(enum family family) {
    if (family == IPV4)
        return (struct cidr){.address = address_from_wire(IPV4, (uint8_t[]){127, 0, 0, 0}),
                             .prefix = 8};
    return (struct cidr){.address = address_from_wire(IPV6, &in6addr_loopback), .prefix = 128};
}

bool cidr_contains(const struct cidr *cidr, const struct address *address) {
    struct address network = apply_mask(address, cidr);
    return address_get_family(address) == address_get_family(&cidr->address) &&
           address_equal(&network, &cidr->address);
}

bool cidrs_contain(const cidr_vector *cidrs, const struct address *address) {
    FOR_EACH(cidr, *cidrs)
        if (cidr_contains(cidr, address))
            return true;
    return false;
}

bool cidrs_equal(const cidr_vector *a, const cidr_vector *b) {
    return a->count == b->count &&
           (!a->count || memcmp(a->items, b->items, a->count * sizeof(*a->items)) == 0);
}

void cidrs_append_family(cidr_vector *target, const cidr_vector *source, enum family family) {
    FOR_EACH(cidr, *source)
        if (address_get_family(&cidr->address) == family)
            PUSH(*target, *cidr);
}

static int compare_cidrs(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct cidr));
}

void cidrs_normalize(cidr_vector *cidrs) {
    SORT(*cidrs, compare_cidrs);
    size_t retained_count = 0;
    FOR_EACH(cidr, *cidrs)
        if (!retained_count || !cidr_contains(&cidrs->items[retained_count - 1], &cidr->address))
            cidrs->items[retained_count++] = *cidr;
    cidrs->count = retained_count;
}

struct address_string cidr_to_string(const struct cidr *cidr) {
    struct address_string string = address_to_string(&cidr->address);
    sprintf(string.text + strlen(string.text), "/%u", cidr->prefix);
    return string;
}
