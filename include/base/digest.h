/* SHA-256, for names that must not collide even if an adversary chooses the input. */
#pragma once

#include <stddef.h>

struct hex_digest {
    char text[65]; /* 64 lower-case hexadecimal digits and a NUL */
};

struct hex_digest digest_to_hex(const void *bytes, size_t size);
