#include "tests/unit/unit.h"

#include "worker/run/judge/compare.h"

static bool matches(Compare mode, const char *output, const char *expected, Error *difference) {
    Comparison whole = {mode, 1e-6, bytes_of(expected)};
    Comparison bytewise = whole;
    comparison_feed(&whole, bytes_of(output));
    for (const char *at = output; *at; at++)
        comparison_feed(&bytewise, (Bytes){at, 1});
    bool matched = comparison_finish(&whole, difference);
    assert_int_equal(comparison_finish(&bytewise, NULL), matched);
    return matched;
}

static void each_mode_forgives_only_what_it_should(UNUSED void **state) {
    static const struct {
        const char *output, *expected;
        bool exact, tokens, floats;
    } cases[] = {
        {"", "", true, true, true},
        {"1 2\n", "1 2\n", true, true, true},
        {" 1\t2", "1 2\r\n\r\n", false, true, true},
        {"\n", "", false, true, true},
        {"12", "1 2", false, false, false},
        {"1 2", "12", false, false, false},
        {"1", "1 2", false, false, false},
        {"1 2", "1", false, false, false},
        {"", "0", false, false, false},
        {"0", "", false, false, false},
        {"yes", "YES", false, false, false},
        {"0.30000000000000004 ok", "0.3 ok", false, false, true},
        {"1e3 -0.0", "1000 0", false, false, true},
        {"1000000.5", "1000000", false, false, true},
        {"0.300002", "0.3", false, false, false},
        {"nan inf", "nan inf", true, true, true},
        {"nan", "1", false, false, false},
        {"1", "1e999", false, false, false},
        {"0x10", "16", false, false, false},
        {"1.0x", "1", false, false, false},
        {"-", "0", false, false, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *output = cases[i].output;
        const char *expected = cases[i].expected;
        if (matches(COMPARE_EXACT, output, expected, NULL) != cases[i].exact ||
            matches(COMPARE_TOKENS, output, expected, NULL) != cases[i].tokens ||
            matches(COMPARE_FLOAT, output, expected, NULL) != cases[i].floats)
            fail_msg("\"%s\" against \"%s\"", output, expected);
    }
}

static void long_tokens_are_compared_to_their_end(UNUSED void **state) {
    char output[2000] = "";
    char expected[2000] = "";
    memset(output, '1', sizeof output - 1);
    memset(expected, '1', sizeof expected - 1);
    assert_true(matches(COMPARE_FLOAT, output, expected, NULL));
    expected[sizeof expected - 2] = '2';
    assert_false(matches(COMPARE_FLOAT, output, expected, NULL));
}

static void a_difference_is_located(UNUSED void **state) {
    Error difference;
    matches(COMPARE_TOKENS, "1\n2\n4\n5\n", "1 2 3 5", &difference);
    assert_string_equal(difference.text, "differs on line 3, where \"3\" was expected");
    matches(COMPARE_EXACT, "a", "a\n", &difference);
    assert_string_equal(difference.text, "ends on line 1, where \"\\n\" was expected");
    matches(COMPARE_TOKENS, "a\nb\n", "a", &difference);
    assert_string_equal(difference.text, "has more than was expected, from line 2");
}

static bool ends_with_marker(const char *output) {
    Ending ending = {.marker = "DONE\n"};
    for (int i = 0; i < 1000; i++)
        ending_feed(&ending, bytes_of("earlier output\n"));
    for (const char *at = output; *at; at++)
        ending_feed(&ending, (Bytes){at, 1});
    return ending_finish(&ending);
}

static void the_marker_must_come_last(UNUSED void **state) {
    assert_true(ends_with_marker("DONE"));
    assert_true(ends_with_marker("DONE \r\n\n"));
    assert_false(ends_with_marker("DONE\nmore"));
    assert_false(ends_with_marker("DON"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mode_forgives_only_what_it_should),
        cmocka_unit_test(long_tokens_are_compared_to_their_end),
        cmocka_unit_test(a_difference_is_located),
        cmocka_unit_test(the_marker_must_come_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
