#include "base/digest.h"

#include "base/allocation.h"

#include <openssl/sha.h>
#include <stdio.h>

struct hex_digest digest_to_hex(const void *bytes, size_t size) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    check_allocation(SHA256(bytes, size, digest));
    struct hex_digest hex;
    static_assert(sizeof(hex.text) == 2 * sizeof(digest) + 1);
    for (size_t index = 0; index < sizeof(digest); index++)
        snprintf(hex.text + 2 * index, 3, "%02x", digest[index]);
    return hex;
}
