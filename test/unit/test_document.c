#include "support.h"

static int collect_value(void *context, json_object *value, size_t line, struct error *error) {
    append_string(context, "%zu:%s ", line, json_object_to_json_string_ext(value, 0));
    return 0;
}

/* `expected` is each visited value with its line, or else the error message. */
static void assert_parse_result(const char *text, const char *expected) {
    AUTO(bytes_release) byte_vector input = {};
    AUTO(bytes_release) byte_vector visited = {};
    struct error error;
    append_string(&input, "%s", text);
    bool parsed = documents_parse(&input, collect_value, &visited, &error) == 0;
    PUSH(visited, '\0');
    assert_string_equal(parsed ? trim_whitespace(visited.items) : error.message, expected);
}

static void scalars_are_kept_as_strings(void **state) {
    assert_parse_result("{a: 010, b: no, c: ~, d: 'null', e: }",
                        "1:{\"a\":\"010\",\"b\":\"no\",\"c\":null,\"d\":\"null\",\"e\":null}");
    assert_parse_result("[\"\\ud83d\\ude42\\u00e9\"]", "1:[\"🙂é\"]");
}

static void empty_documents_are_skipped(void **state) {
    assert_parse_result("", "");
    assert_parse_result("# nothing\n---\n---\na: b\n---\n", "4:{\"a\":\"b\"}");
}

static void list_items_are_visited_one_by_one(void **state) {
    assert_parse_result("items:\n- kind: A\n- x: y\nkind: List\n",
                        "2:{\"kind\":\"A\"} 1:{\"items\":[{\"x\":\"y\"}],\"kind\":\"List\"}");
}

static void merge_keys_apply_in_order(void **state) {
    assert_parse_result("[&a {x: 1, y: 1}, {<<: [*a, {y: 3, z: 3}], x: 2}]",
                        "1:[{\"x\":\"1\",\"y\":\"1\"},{\"y\":\"1\",\"z\":\"3\",\"x\":\"2\"}]");
    assert_parse_result("{x: 1, <<: {x: 2, y: 2}, <<: {y: 3}}", "1:{\"x\":\"2\",\"y\":\"3\"}");
    assert_parse_result("&a [*a]", "line 1: no anchor is named a");
}

static void only_a_missing_separator_makes_a_repeated_key_an_error(void **state) {
    assert_parse_result("a: {x: 1}\na: {y: 2}\nb: 1\nb:\n", "1:{\"a\":{\"y\":\"2\"},\"b\":null}");
    assert_parse_result("kind: A\nkind: A\nmetadata: m\n", "1:{\"kind\":\"A\",\"metadata\":\"m\"}");
    assert_parse_result("kind: A\nmetadata: m\nkind: A\nmetadata: n\n",
                        "line 3: the key \"kind\" appears twice; is a --- line missing?");
    assert_parse_result("kind: List\nitems: []\nkind: A\nmetadata: m\n",
                        "line 3: the key \"kind\" appears twice; is a --- line missing?");
    assert_parse_result("items: []\nitems: []\n",
                        "line 2: the key \"items\" appears twice; is a --- line missing?");
}

static void aliases_cannot_nest_past_the_limit(void **state) {
    AUTO(bytes_release) byte_vector text = {};
    append_string(&text, "- &a0 x\n");
    for (int i = 1; i <= DOCUMENT_DEPTH_LIMIT; i++)
        append_string(&text, "- &a%d [*a%d]\n", i, i - 1);
    assert_parse_result(text.items, "line 101: nested deeper than the limit of 100 levels");
}

static void integers_are_plain_decimals(void **state) {
    int64_t value;
    assert_int_equal(integer_parse("80.0", 0, 100, &value), 0);
    assert_int_equal(value, 80);
    assert_int_equal(integer_parse("080", 0, 100, &value), -EINVAL);
    assert_int_equal(integer_parse("8.5", 0, 100, &value), -EINVAL);
    assert_int_equal(integer_parse("99999999999999999999", 0, INT64_MAX, &value), -ERANGE);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_are_kept_as_strings),
        cmocka_unit_test(empty_documents_are_skipped),
        cmocka_unit_test(list_items_are_visited_one_by_one),
        cmocka_unit_test(merge_keys_apply_in_order),
        cmocka_unit_test(only_a_missing_separator_makes_a_repeated_key_an_error),
        cmocka_unit_test(aliases_cannot_nest_past_the_limit),
        cmocka_unit_test(integers_are_plain_decimals),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
