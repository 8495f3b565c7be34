#include "tests/unit/unit.h"

#include "worker/run/judge/check.h"

static Mismatch judge(Compare mode, const char *marker, const char *output, Bytes expected) {
    Mismatch found[2] = {0};
    for (size_t way = 0; way < 2; way++) {
        AUTO(check_clear) Check check = {marker, .quotes = true};
        if (expected.data)
            check_expect(&check, (CompareRules){mode, 1e-6}, expected);
        size_t piece = way == 0 ? strlen(output) : 1;
        for (const char *at = output; *at; at += piece)
            check_feed(&check, (Bytes){at, piece});
        check_finish(&check, &found[way]);
    }
    assert_string_equal(found[0].sentence.text, found[1].sentence.text);
    return found[0];
}

static bool matches(Compare mode, const char *output, const char *expected) {
    return !judge(mode, NULL, output, bytes_of(expected)).reason;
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
        {"998244000", "998244352", false, false, false},
        {"9007199254740993", "9007199254740992", false, false, false},
        {"998244000.0", "998244352", false, false, true},
        {"+07 -0", "7 0", false, false, true},
        {"-7", "7", false, false, false},
        {"a\nb\n",
         "\xef\xbb\xbf"
         "a\r\nb\r\n",
         true, true, true},
        {"a\r\n", "a\r\n", true, true, true},
        {"a\r\n", "a\n", false, true, true},
        {"ab", "a\rb", false, false, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *output = cases[i].output;
        const char *expected = cases[i].expected;
        if (matches(COMPARE_EXACT, output, expected) != cases[i].exact ||
            matches(COMPARE_TOKENS, output, expected) != cases[i].tokens ||
            matches(COMPARE_FLOAT, output, expected) != cases[i].floats)
            fail_msg("\"%s\" against \"%s\"", output, expected);
    }
}

static void long_tokens_are_compared_to_their_end(UNUSED void **state) {
    char output[2000] = "";
    char expected[2000] = "";
    memset(output, '1', sizeof output - 1);
    memset(expected, '1', sizeof expected - 1);
    assert_true(matches(COMPARE_FLOAT, output, expected));
    expected[sizeof expected - 2] = '2';
    assert_false(matches(COMPARE_FLOAT, output, expected));
}

static void lines_forgive_only_space_at_their_ends(UNUSED void **state) {
    const Pair same[] = {
        {"a  b \t\n", "a  b"}, {"a\n\n\n", "a \r\n"}, {"a\n \nb", "a \n\nb\n\n"}, {"", " \n"}};
    const Pair other[] = {{"a  b", "a b"}, {" a", "a"},     {"a\nb", "a b"}, {"a\n\nb", "a\nb"},
                          {"a", "a\nb"},   {"a\tb", "a b"}, {"a\n", "a b"},  {"a\n\nb", "a"}};
    for (size_t i = 0; i < COUNT_OF(same); i++)
        assert_true(matches(COMPARE_LINES, same[i].name, same[i].value) &&
                    matches(COMPARE_LINES, same[i].value, same[i].name));
    for (size_t i = 0; i < COUNT_OF(other); i++)
        assert_false(matches(COMPARE_LINES, other[i].name, other[i].value) ||
                     matches(COMPARE_LINES, other[i].value, other[i].name));
}

static void expected_output_may_be_utf16(UNUSED void **state) {
    Bytes saved = {"\xff\xfe\xe9\0\r\0\n\0", 8};
    assert_null(judge(COMPARE_EXACT, NULL, "é\n", saved).reason);
    assert_non_null(judge(COMPARE_EXACT, NULL, "e\n", saved).reason);
}

static void a_difference_is_located_without_the_answer(UNUSED void **state) {
    static const struct {
        Compare mode;
        const char *output, *expected, *sentence;
    } cases[] = {
        {COMPARE_TOKENS, "1\n2\n3 44 5\n", "1 2 3 4 5",
         "differs on line 3, column 3, where the program printed \"44\""},
        {COMPARE_EXACT, "is secrat now", "is secret now",
         "differs on line 1, column 4, where the program printed \"secrat\""},
        {COMPARE_EXACT, "a  b", "a b", "column 3, where the program printed \" \""},
        {COMPARE_EXACT, "a", "a\n", "ends too early, on line 1"},
        {COMPARE_TOKENS, "a\n\x1b\n", "a",
         "more than was expected, from line 2, column 1, where the program printed \"\\x1b\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Mismatch found = judge(cases[i].mode, NULL, cases[i].output, bytes_of(cases[i].expected));
        assert_contains(found.sentence.text, cases[i].sentence);
    }
}

static void the_marker_must_come_last(UNUSED void **state) {
    const Bytes none = {0};
    assert_null(judge(COMPARE_EXACT, "DONE\n", "DONE", none).reason);
    assert_null(judge(COMPARE_EXACT, "DONE\n", "a DONE \r\n\n", none).reason);
    Mismatch missing = judge(COMPARE_EXACT, "DONE\n", "DON", none);
    assert_contains(missing.sentence.text, "never printed");
    AUTO(free) char *late = xasprintf("DONE\n%9000s", "more");
    Mismatch followed = judge(COMPARE_EXACT, "DONE\n", late, none);
    assert_contains(followed.sentence.text, "more output follows");
}

static void the_marker_is_no_part_of_the_answer(UNUSED void **state) {
    assert_null(judge(COMPARE_EXACT, "DONE", "5\nDONE\n", bytes_of("5\n")).reason);
    assert_null(judge(COMPARE_EXACT, "DONE", "5\nDONE\n", bytes_of("5\nDONE\n")).reason);
    assert_string_equal(judge(COMPARE_TOKENS, "DONE", "6\nDONE\n", bytes_of("5")).reason,
                        "output_differs");
    assert_string_equal(judge(COMPARE_TOKENS, "DONE", "5\n", bytes_of("5")).reason,
                        "end_marker_missing");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mode_forgives_only_what_it_should),
        cmocka_unit_test(long_tokens_are_compared_to_their_end),
        cmocka_unit_test(lines_forgive_only_space_at_their_ends),
        cmocka_unit_test(expected_output_may_be_utf16),
        cmocka_unit_test(a_difference_is_located_without_the_answer),
        cmocka_unit_test(the_marker_is_no_part_of_the_answer),
        cmocka_unit_test(the_marker_must_come_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
