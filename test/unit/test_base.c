#include "support.h"

#include "base/backoff.h"
#include "base/digest.h"

static void address_parse_matches_kubernetes(void **state) {
    static const char *const valid[][2] = {
        {"10.0.0.1", "10.0.0.1"},      {"010.000.00.0011", "10.0.0.11"},
        {"::ffff:1.2.3.4", "1.2.3.4"}, {"::FFFF:01.2.3.4", "1.2.3.4"},
        {"::ffff:102:304", "1.2.3.4"}, {"FD00:0:0::01", "fd00::1"}};
    static const char *const invalid[] = {"",          "1.2.3",        "1.2.3.4.",
                                          "1.2.3.256", " 1.2.3.4",     "0x1.2.3.4",
                                          "1.2.3.-4",  "fe80::1%eth0", "1.2.3.4294967297"};
    struct address address;
    FOR_EACH_IN(pair, valid, COUNT_OF(valid)) {
        assert_int_equal(address_parse((*pair)[0], &address), 0);
        assert_string_equal(address_to_string(&address).text, (*pair)[1]);
    }
    FOR_EACH_IN(text, invalid, COUNT_OF(invalid))
        assert_int_equal(address_parse(*text, &address), -EINVAL);
}

static void cidrs_normalize_removes_host_bits_and_overlaps(void **state) {
    static const char *const strings[] = {" 10.1.2.3/9 ", "10.127.0.0/16",       "10.128.0.0/16",
                                          "fd00::1/8",    "::ffff:11.0.0.1/104", "10.0.0.0/24"};
    static const char *const expected[] = {"10.0.0.0/9", "10.128.0.0/16", "11.0.0.0/8", "fd00::/8"};
    static const char *const invalid[] = {"10.0.0.0", "10.0.0.0/", "10.0.0.0/33", "::/129",
                                          "::/1x"};
    cidr_vector ranges = {};
    struct cidr range;
    FOR_EACH_IN(text, strings, COUNT_OF(strings)) {
        assert_int_equal(cidr_parse(*text, &range), 0);
        PUSH(ranges, range);
    }
    cidrs_normalize(&ranges);
    assert_int_equal(ranges.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_string_equal(cidr_to_string(&ranges.items[i]).text, expected[i]);
    FOR_EACH_IN(text, invalid, COUNT_OF(invalid))
        assert_int_equal(cidr_parse(*text, &range), -EINVAL);
    assert_int_equal(cidr_parse("::/0", &range), 0);
    assert_false(cidr_contains(&range, &ranges.items[0].address));
    RELEASE(ranges);
}

static void durations_parse_and_round_trip(void **state) {
    static const struct {
        const char *text;
        usec value;
    } valid[] = {{"0", 0},
                 {"90s", 90 * SECOND},
                 {"1h30m", 90 * MINUTE},
                 {".5h", 30 * MINUTE},
                 {"2ms3us", 2003}};
    static const char *const invalid[] = {"",     "30",  "m",    "1d",         "-1s",
                                          "1e3s", "1 s", "0x1s", "9999999999h"};
    usec value;
    FOR_EACH_IN(entry, valid, COUNT_OF(valid)) {
        assert_int_equal(duration_parse(entry->text, &value), 0);
        assert_int_equal(value, entry->value);
        assert_int_equal(duration_parse(duration_to_string(value).text, &value), 0);
        assert_int_equal(value, entry->value);
    }
    FOR_EACH_IN(text, invalid, COUNT_OF(invalid))
        assert_true(duration_parse(*text, &value) < 0);
    assert_int_equal(duration_parse_with_days("1.5d30m", &value), 0);
    assert_int_equal(value, 36 * HOUR + 30 * MINUTE);
    assert_true(duration_parse_with_days("1day", &value) < 0);
}

static void timestamp_parse_accepts_only_rfc_3339(void **state) {
    static const char *const equivalent[] = {
        "2030-01-02T03:04:05.25Z", "2030-01-02t05:34:05.250+02:30", "2030-01-01T23:04:05.25-04:00"};
    static const char *const invalid[] = {"2030-01-02",           "2030-01-02T03:04:05",
                                          "2030-01-02 03:04:05Z", "2030-02-30T03:04:05Z",
                                          "2030-01-02T24:04:05Z", "2030-01-02T03:04:05+0200",
                                          "2030-01-02T03:04:05.Z"};
    usec value;
    FOR_EACH_IN(text, equivalent, COUNT_OF(equivalent)) {
        assert_int_equal(timestamp_parse(*text, &value), 0);
        assert_int_equal(value, 1893553445250000);
    }
    assert_string_equal(precise_timestamp_to_string(value).text, "2030-01-02T03:04:05.250Z");
    FOR_EACH_IN(text, invalid, COUNT_OF(invalid))
        assert_int_equal(timestamp_parse(*text, &value), -EINVAL);
}

static void unprintable_characters_are_escaped(void **state) {
    AUTO_FREE char *escaped = escape_unprintable("é\n\x1b\x7f\xc2\x9b\xff\xe2\x82");
    assert_string_equal(escaped, "é\\x0a\\x1b\\x7f\\xc2\\x9b\\xff\\xe2\\x82");
}

static void backoff_doubles_to_its_limit_and_resets(void **state) {
    static const usec lower_bounds[] = {800, 1600, 3200, 6400, 12800, 25600, 30000, 30000};
    struct backoff backoff = {};
    FOR_EACH_IN(milliseconds, lower_bounds, COUNT_OF(lower_bounds))
        assert_in_range(backoff_next(&backoff, 30 * SECOND, SECOND), *milliseconds * MILLISECOND,
                        2 * *milliseconds * MILLISECOND);
    assert_in_range(backoff_next(&backoff, 30 * SECOND, 3 * MINUTE), 800 * MILLISECOND,
                    1600 * MILLISECOND);
}

/* Event names and return times derive from the hash, so it must not differ between builds. */
static void hash_and_digest_match_reference_values(void **state) {
    assert_int_equal(hash_string(""), 0x2d06800538d394c2);
    assert_int_equal(hash_string("abc"), 0x78af5f94892f3950);
    assert_int_equal(hash_bytes("abcdef", 3), hash_string("abc"));
    assert_string_equal(digest_to_hex("abc", 3).text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(address_parse_matches_kubernetes),
        cmocka_unit_test(cidrs_normalize_removes_host_bits_and_overlaps),
        cmocka_unit_test(durations_parse_and_round_trip),
        cmocka_unit_test(timestamp_parse_accepts_only_rfc_3339),
        cmocka_unit_test(unprintable_characters_are_escaped),
        cmocka_unit_test(backoff_doubles_to_its_limit_and_resets),
        cmocka_unit_test(hash_and_digest_match_reference_values),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
