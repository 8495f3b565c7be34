#include "tests/unit/unit.h"

#include "common/base/text.h"
#include "common/base/units.h"

typedef int Parser(const char *, int64_t *, Error *);

static int64_t parsed(Parser *parse, const char *text) {
    int64_t value = 0;
    assert_int_equal(parse(text, &value, NULL), 0);
    return value;
}

static void refuses(Parser *parse, const char *const *texts) {
    for (; *texts; texts++) {
        Error error;
        assert_int_equal(parse(*texts, &(int64_t){0}, &error), -EINVAL);
        assert_contains(error.text, *texts);
    }
}

static void durations(UNUSED void **state) {
    assert_int_equal(parsed(duration_parse, "2"), 2000);
    assert_int_equal(parsed(duration_parse, "1.1"), 1100);
    assert_int_equal(parsed(duration_parse, "500ms"), 500);
    assert_int_equal(parsed(duration_parse, " 2 M "), 120000);
    assert_int_equal(parsed(duration_parse, "1h30m"), 5400000);
    assert_int_equal(parsed(duration_parse, "0.0001"), 1);
    assert_int_equal(parsed(duration_parse, "-1"), -1000);
    refuses(duration_parse,
            (const char *[]){"", "s", "1,5", "1x", "nan", "0x10", "1m1h", "1m 5", "1e99", NULL});
    assert_string_equal(duration_text(120000).text, "2m");
    assert_string_equal(duration_text(1500).text, "1500ms");
}

static void sizes(UNUSED void **state) {
    assert_int_equal(parsed(size_parse, "1024"), 1024);
    assert_int_equal(parsed(size_parse, "512m"), 512 * MIB);
    assert_int_equal(parsed(size_parse, "1GiB"), GIB);
    assert_int_equal(parsed(size_parse, "1.5 GB"), 1536 * MIB);
    assert_int_equal(parsed(size_parse, "256Mi"), 256 * MIB);
    refuses(size_parse, (const char *[]){"", "big", "1 000", "5q", "inf", "99999999t", NULL});
    assert_string_equal(size_text(128 * MIB).text, "128m");
    assert_string_equal(size_text(1025).text, "1025b");
}

static void times(UNUSED void **state) {
    assert_int_equal(parsed(time_parse, "2030-01-31T12:00:00Z"), 1896091200000);
    assert_int_equal(parsed(time_parse, "2030-01-31 14:00:00.250999+02:00"), 1896091200250);
    refuses(time_parse, (const char *[]){"2030-01-31", "2030-01-31T12:00:00",
                                         "2030-02-30T00:00:00Z", "31/01/2030", NULL});
    assert_string_equal(time_text(1896091200250).text, "2030-01-31T12:00:00.250Z");
}

static void utf8(UNUSED void **state) {
    assert_true(utf8_is_valid(bytes_of("é漢😀")));
    const char *bad[] = {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe6\xbc", "\x80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(utf8_valid_prefix(bytes_of(bad[i])), 0);
    AUTO(buffer_clear) Buffer out = {0};
    utf8_append_lossy(&out, bytes_of("a\xffé"));
    assert_string_equal(out.data, "a\xef\xbf\xbdé");
}

static void escaping(UNUSED void **state) {
    AUTO(buffer_clear) Buffer out = {0};
    text_append_escaped(&out, bytes_of("é\n\t\x1b[2J\xc2\x9b\xe2\x80\xa8\xff"), "\t");
    assert_string_equal(out.data, "é\\n\t\\x1b[2J\\u009b\\u2028\\xff");
}

static void base64(UNUSED void **state) {
    AUTO(buffer_clear) Buffer out = {0};
    base64_append(&out, (Bytes){"a\xff\0b", 4});
    assert_string_equal(out.data, "Yf8AYg==");
    buffer_clear(&out);
    assert_int_equal(base64_decode(&out, bytes_of("Yf8A\r\n-_8")), 0);
    assert_true(bytes_equal(buffer_bytes(&out), (Bytes){"a\xff\0\xfb\xff", 5}));
    assert_int_equal(base64_decode(&out, bytes_of("Yg==Yg")), -EINVAL);
    assert_int_equal(base64_decode(&out, bytes_of("Y")), -EINVAL);
    assert_int_equal(base64_decode(&out, bytes_of("Y!")), -EINVAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations), cmocka_unit_test(sizes),    cmocka_unit_test(times),
        cmocka_unit_test(utf8),      cmocka_unit_test(escaping), cmocka_unit_test(base64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
