#include "support.h"

#include "kube/framing.h"

#define BYTES(literal) literal, sizeof(literal) - 1

static const char encoded_list[] =
    "k8s\0\x0a\x01T\x12\x0b\x0a\x01m\x12\x02xy\x12\x02zw\x1a\x00\x22\x00";

static int append_object(void *context, uint32_t field, const uint8_t *bytes, size_t size,
                         struct error *error) {
    append_string(context, "%u=%.*s ", field, (int)size, (const char *)bytes);
    return 0;
}

static void check_every_chunk_size(enum framing framing, const char *bytes, size_t size,
                                   const char *expected) {
    for (size_t chunk_size = 1; chunk_size <= size; chunk_size++) {
        AUTO(bytes_release) byte_vector objects = {};
        struct framer framer = {.framing = framing, .visit = append_object, .context = &objects};
        struct error error;
        for (size_t offset = 0; offset < size; offset += chunk_size)
            assert_int_equal(framer_feed(&framer, bytes + offset,
                                         size - offset < chunk_size ? size - offset : chunk_size,
                                         &error),
                             0);
        assert_true(framer_is_complete(&framer));
        assert_string_equal(objects.items, expected);
        framer_reset(&framer);
    }
}

static void objects_do_not_depend_on_the_chunk_size(void **state) {
    check_every_chunk_size(FRAMING_LIST, BYTES(encoded_list), "1=m 2=xy 2=zw ");
    check_every_chunk_size(FRAMING_PREFIXED, BYTES("\0\0\0\2xy\0\0\0\1z"), "0=xy 0=z ");
    check_every_chunk_size(FRAMING_LINES, BYTES("xy\n\nz\n"), "0=xy 0=z ");
}

static int feed_framer(enum framing framing, const char *bytes, size_t size, bool *is_complete) {
    AUTO(bytes_release) byte_vector objects = {};
    struct framer framer = {.framing = framing, .visit = append_object, .context = &objects};
    struct error error;
    int result = framer_feed(&framer, bytes, size, &error);
    *is_complete = framer_is_complete(&framer);
    framer_reset(&framer);
    return result;
}

static void a_truncated_list_is_incomplete(void **state) {
    for (size_t size = 0; size < sizeof(encoded_list) - 1 - 4; size++) {
        bool is_complete;
        assert_int_equal(feed_framer(FRAMING_LIST, encoded_list, size, &is_complete), 0);
        assert_false(is_complete);
    }
}

static void malformed_and_oversized_objects_are_rejected(void **state) {
    bool is_complete;
    assert_true(feed_framer(FRAMING_LIST, BYTES("{\"items\":"), &is_complete) < 0);
    assert_true(feed_framer(FRAMING_LIST, BYTES("k8s\0\x12\x02\x12\x05"), &is_complete) < 0);
    assert_true(feed_framer(FRAMING_LIST,
                            BYTES("k8s\0\x12\xff\xff\xff\xff\x0f\x12\xff\xff\xff\x7f"),
                            &is_complete) < 0);
    assert_true(feed_framer(FRAMING_PREFIXED, BYTES("\x7f\0\0\0"), &is_complete) < 0);
    AUTO_FREE char *line = allocate_zeroed(OBJECT_SIZE_LIMIT + 1, 1);
    assert_true(feed_framer(FRAMING_LINES, line, OBJECT_SIZE_LIMIT + 1, &is_complete) < 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(objects_do_not_depend_on_the_chunk_size),
        cmocka_unit_test(a_truncated_list_is_incomplete),
        cmocka_unit_test(malformed_and_oversized_objects_are_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
