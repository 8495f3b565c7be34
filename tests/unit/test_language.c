#include "tests/unit/unit.h"

#include "common/languages/language.h"

static int load(Languages *languages, const char *text, Error *error) {
    assert_int_equal(languages_load(languages, NULL, error), 0);
    return languages_parse(languages, "mine.ini", bytes_of(text), error);
}

static void names_are_forgiving(UNUSED void **state) {
    AUTO(languages_clear) Languages languages = {0};
    assert_int_equal(load(&languages, "", NULL), 0);
    assert_int_equal(languages.all.count, 15);
    assert_string_equal(language_find(&languages, "Python3")->name, "python");
    assert_string_equal(language_find(&languages, "C++")->name, "cpp");
    assert_null(language_find(&languages, "cobol"));
}

static void a_script_is_known_by_its_first_line_or_its_ending(UNUSED void **state) {
    AUTO(languages_clear) Languages languages = {0};
    assert_int_equal(load(&languages, "", NULL), 0);
    const char *cases[][3] = {
        {"a.PY", "", "python"},
        {"a.sh", "#!/bin/bash -e\r\n", "bash"},
        {"tool", "#! /usr/bin/env -S A=1 python3.11 -u\n", "python"},
        {"a.mjs", "", "mjs"},
        {"a.rs", "#![allow(unused)]\n", "rust"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(
            language_of_script(&languages, cases[i][0], bytes_of(cases[i][1]))->name, cases[i][2]);
    assert_null(language_of_script(&languages, "a.txt", bytes_of("#!")));
}

static void an_operator_adds_and_changes(UNUSED void **state) {
    AUTO(languages_clear) Languages languages = {0};
    const char *text = "\xef\xbb\xbf[ C ]\r\nbuild-memory = '2g'\r\naliases = k, r\r\n\r\n[zig]\r\n"
                       "  file = main.zig\r\n  build =\r\n    one ; two\r\n    # Note.\r\n"
                       "    three=3\r\n  env = A=1 B='x y'\r\n"
                       "  run = {build}/main \"-j {cpus}\" {other} ''";
    assert_int_equal(load(&languages, text, NULL), 0);
    const Language *c = language_find(&languages, "c");
    assert_int_equal(c->build_limits.memory_bytes.value, 2 * GIB);
    assert_ptr_equal(language_find(&languages, "k"), c);
    assert_contains(c->build, "gcc");

    const Language *zig = language_find(&languages, "zig");
    assert_string_equal(zig->build, "one ; two\nthree=3");
    assert_string_equal(pairs_find(zig->env, "B"), "x y");
    Pair values[] = {{"build", "/b"}, {"cpus", "2"}};
    const char *expected[] = {"/b/main", "-j 2", "{other}", ""};
    assert_int_equal(zig->run.count, COUNT_OF(expected));
    for (size_t i = 0; i < zig->run.count; i++)
        assert_string_equal(language_fill(zig->run.items[i], (Pairs){values, 2}, &languages.arena),
                            expected[i]);
}

static void mistakes_are_located(UNUSED void **state) {
    const Pair cases[] = {
        {"file = a\n", "mine.ini: line 1: expected [NAME]"},
        {"[a]\nfile a\n", "line 2: expected"},
        {"[a]\n\nbiuld = x\n", "line 3: biuld: unknown key; did you mean \"build\"?"},
        {"[a]\nfile = a\n", "[a]: it lacks \"run\""},
        {"[c]\nfile = ../a\n", "plain name"},
        {"[c]\nrun = 'a\n", "line 2: run: a ' is never closed"},
        {"[c]\nbuild-timeout = 0\n", "above zero"},
        {"[c]\nenv = A\n", "NAME=value"},
        {"# Old.\r[c]\r", "line 1: it ends with CR"},
        {"[c]\nrun = x\xc2\xa0y", "line 2: it has a no-break space"},
        {"[a]\nlike = b\n", "no language \"b\""},
        {"[c]\nout-of-memory = (\n", "not a regular expression"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(languages_clear) Languages languages = {0};
        Error error;
        assert_int_equal(load(&languages, cases[i].name, &error), -EINVAL);
        assert_contains(error.text, cases[i].value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_forgiving),
        cmocka_unit_test(a_script_is_known_by_its_first_line_or_its_ending),
        cmocka_unit_test(an_operator_adds_and_changes),
        cmocka_unit_test(mistakes_are_located),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
