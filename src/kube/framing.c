#include "kube/framing.h"

#include "decode/message.h"

#include <arpa/inet.h>

constexpr int LENGTH_DELIMITED = 2;
constexpr int ENVELOPE_RAW_FIELD = 2;
constexpr int VARINT_LIMIT = 10;

/* Each parse_ function returns the number of bytes that it consumed, 0 if it needs more, or a
 * negative errno. */

static ssize_t parse_varint(const uint8_t *bytes, size_t size, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < size; i++) {
        if (i == VARINT_LIMIT)
            return -EINVAL;
        *value |= (uint64_t)(bytes[i] & 0x7f) << 7 * i;
        if (!(bytes[i] & 0x80))
            return (ssize_t)i + 1;
    }
    return 0;
}

static int fail_too_large(struct error *error) {
    return FAIL(error, "an object is larger than the limit of %zu MiB", OBJECT_SIZE_LIMIT >> 20);
}

static int fail_malformed(struct error *error) {
    return FAIL(error, "the reply is not a Kubernetes protobuf list");
}

static ssize_t parse_list_field(struct framer *framer, const uint8_t *bytes, size_t size,
                                struct error *error) {
    if (!framer->seen_magic) {
        if (size < sizeof(ENVELOPE_MAGIC))
            return 0;
        framer->seen_magic = memcmp(bytes, ENVELOPE_MAGIC, sizeof(ENVELOPE_MAGIC)) == 0;
        return framer->seen_magic ? (ssize_t)sizeof(ENVELOPE_MAGIC) : fail_malformed(error);
    }
    uint64_t tag, length = 0;
    ssize_t tag_size = parse_varint(bytes, size, &tag), length_size = tag_size;
    if (tag_size > 0)
        length_size = parse_varint(bytes + tag_size, size - (size_t)tag_size, &length);
    if (length_size == 0)
        return 0;
    /* Neither the envelope nor a list has a field of another type. */
    if (length_size < 0 || (tag & 7) != LENGTH_DELIMITED || tag > UINT32_MAX)
        return fail_malformed(error);
    size_t header = (size_t)(tag_size + length_size);
    uint32_t field = (uint32_t)tag >> 3;

    bool in_list = framer->list_bytes_remaining;
    if (!in_list && field == ENVELOPE_RAW_FIELD) {
        framer->seen_list = true;
        framer->list_bytes_remaining = length;
        return (ssize_t)header;
    }
    if (length > OBJECT_SIZE_LIMIT)
        return fail_too_large(error);
    if (in_list && header + length > framer->list_bytes_remaining)
        return fail_malformed(error);
    if (header + length > size)
        return 0;
    if (in_list) {
        framer->list_bytes_remaining -= header + length;
        if (framer->visit(framer->context, field, bytes + header, length, error) < 0)
            return -EINVAL;
    }
    return (ssize_t)(header + length);
}

static ssize_t parse_prefixed_frame(struct framer *framer, const uint8_t *bytes, size_t size,
                                    struct error *error) {
    uint32_t length;
    if (size < sizeof(length))
        return 0;
    memcpy(&length, bytes, sizeof(length));
    length = ntohl(length);
    if (length > OBJECT_SIZE_LIMIT)
        return fail_too_large(error);
    if (sizeof(length) + length > size)
        return 0;
    if (framer->visit(framer->context, 0, bytes + sizeof(length), length, error) < 0)
        return -EINVAL;
    return (ssize_t)(sizeof(length) + length);
}

static ssize_t parse_line(struct framer *framer, const uint8_t *bytes, size_t size,
                          struct error *error) {
    const uint8_t *end = memchr(bytes + framer->searched_size, '\n', size - framer->searched_size);
    framer->searched_size = end ? 0 : size;
    if (!end)
        return size > OBJECT_SIZE_LIMIT ? fail_too_large(error) : 0;
    if (end > bytes && framer->visit(framer->context, 0, bytes, (size_t)(end - bytes), error) < 0)
        return -EINVAL;
    return end - bytes + 1;
}

static ssize_t parse_frame(struct framer *framer, const uint8_t *bytes, size_t size,
                           struct error *error) {
    switch (framer->framing) {
    case FRAMING_LIST:
        return parse_list_field(framer, bytes, size, error);
    case FRAMING_PREFIXED:
        return parse_prefixed_frame(framer, bytes, size, error);
    case FRAMING_LINES:
        return parse_line(framer, bytes, size, error);
    }
    unreachable();
}

int framer_feed(struct framer *framer, const void *bytes, size_t size, struct error *error) {
    APPEND(framer->pending, (const uint8_t *)bytes, size);
    size_t offset = 0;
    ssize_t consumed;
    while (true) {
        consumed = parse_frame(framer, framer->pending.items + offset,
                               framer->pending.count - offset, error);
        if (consumed <= 0)
            break;
        offset += (size_t)consumed;
    }
    framer->pending.count -= offset;
    if (offset)
        memmove(framer->pending.items, framer->pending.items + offset, framer->pending.count);
    return (int)consumed;
}

bool framer_is_complete(const struct framer *framer) {
    return !framer->pending.count && (framer->framing != FRAMING_LIST ||
                                      (framer->seen_list && !framer->list_bytes_remaining));
}

void framer_reset(struct framer *framer) {
    RELEASE(framer->pending);
    *framer = (struct framer){
        .framing = framer->framing, .visit = framer->visit, .context = framer->context};
}
