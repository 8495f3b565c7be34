#include "tests/unit/unit.h"

#include <iconv.h>

#include "producer-cli/client/input/jobs_file.h"

#define A "{\"argv\": [\"a\"]}"
#define B "{\"argv\": [\"b\"]}"

/* Reads a file into "ID=PROGRAM " for each job, "!LINE " for each bad one, and "stop:LINE". */
static char *read_all(Bytes text, json_t *defaults, Error *last_problem) {
    FILE *file = tmpfile();
    assert_int_equal(fwrite(text.data, 1, text.size, file), text.size);
    rewind(file);
    Buffer seen = {0};
    buffer_append(&seen, "", 0);
    AUTO(jobs_file_close) JobsFile *jobs = NULL;
    JobEntry entry = {0};
    int r = jobs_file_open(&jobs, file, defaults, last_problem);
    while (r >= 0 && (r = jobs_file_next(jobs, &entry, last_problem)) > 0) {
        if (entry.valid)
            buffer_printf(&seen, "%s=%s ", entry.job->id, entry.job->argv.items[0]);
        else
            buffer_printf(&seen, "!%zu ", entry.line);
        job_free(entry.job);
    }
    if (r < 0)
        buffer_printf(&seen, "stop:%zu", entry.line);
    fclose(file);
    return seen.data;
}

static void expect(Bytes text, const char *wanted, const char *problem) {
    Error error = {0};
    AUTO(free) char *seen = read_all(text, NULL, &error);
    assert_string_equal(seen, wanted);
    if (problem)
        assert_contains(error.text, problem);
}

static void reads_every_layout(UNUSED void **state) {
    static const Pair layouts[] = {
        {A "\n" B "\n", "1=a 2=b "},
        {A "\n" B, "1=a 2=b "},
        {"\xef\xbb\xbf" A "\r\n" B "\r\n", "1=a 2=b "},
        {A "\r" B "\r", "1=a 2=b "},
        {"\n" A "\n  \n\t" B " \n\n", "2=a 4=b "},
        {A "\n\xef\xbb\xbf" B "\n", "1=a 2=b "},
        {A ",\n" B ",\n", "1=a 2=b "},
        {"[" A "," B "]", "1=a 2=b "},
        {"[\n  " A ",\n  " B "\n]\n", "1=a 2=b "},
        {"[" A "]\n[" B "]\n", "1=a 2=b "},
        {"{\n  \"argv\": [\n    \"a\"\n  ]\n}\n{\n\"argv\": [\"b\"]\n}", "1=a 6=b "},
        {"{\"argv\": [\"a\"], \"cases\": [\n{\"stdin\": \"1\"},\n{\"stdin\": \"2\"}]}", "1=a "},
        {"{\"argv\": [\"}\\\"{\\\\\"]}\n" B, "1=}\"{\\ 2=b "},
        {"{\"id\": 7, \"argv\": [\"a\"], \"stdin\": null}", "7=a "},
        {"", ""},
        {"[]", ""},
    };
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        expect(bytes_of(layouts[i].name), layouts[i].value, NULL);
}

static void a_broken_line_spoils_no_other(UNUSED void **state) {
    static const char *const broken[] = {
        "{\"argv\": [\"x\"]",     "{\"argv\": [\"x", "{\"argv\":", "{\"argv\": [",  "{\"id\": 1,",
        "{'argv': ['x']}",        "hello",           "7",          "{\"argv\": 7}", "}",
        "{\"argv\": [\"\xe9\"]}",
    };
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        AUTO(free) char *text = xasprintf(A "\n%s\n" B "\n" A "\n", broken[i]);
        expect(bytes_of(text), "1=a !2 3=b 4=a ", NULL);
    }
}

static void names_the_line_and_the_cause(UNUSED void **state) {
    expect(bytes_of("{\n  \"argv\": [\"a\"],\n  oops\n}\n" B), "!3 5=b ", "not valid JSON");
    expect(bytes_of("{'argv': ['a']}"), "!1 ", "double quotes");
    expect(bytes_of("{\"argv\": [\"\xe9\"]}"), "!1 ", "UTF-8");
    expect(bytes_of("{\"argv\": [\"a\"], \"argv\": [\"b\"]}"), "!1 ", "duplicate");
    expect(bytes_of("{\"argv\": [\"a\"], \"stdn\": \"\"}"), "!1 ", "stdin");
    expect(bytes_of("[\n" A ",\n7,\n" B "]"), "1=a !3 3=b ", NULL);
    expect(bytes_of("[\n" A ",\n{oops},\n" B "]"), "1=a stop:3", "not valid JSON");
    expect(bytes_of("[\n" A ",\n"), "1=a stop:3", "not closed");
    expect((Bytes){"\x1f\x8b\x08\0\0", 5}, "stop:1", "not UTF-8 text");
}

static Buffer encode(const char *encoding, Bytes text) {
    Buffer out = {0};
    size_t room = 4 * text.size + 4;
    char *to = buffer_reserve(&out, room);
    char *from = (char *)text.data;
    iconv_t converter = iconv_open(encoding, "UTF-8");
    assert_int_equal(iconv(converter, &from, &text.size, &to, &room), 0);
    iconv_close(converter);
    out.size = (size_t)(to - out.data);
    return out;
}

/* The file is long enough for characters of every width to straddle the reader's chunks. */
static void reads_every_encoding(UNUSED void **state) {
    AUTO(buffer_clear) Buffer text = {0};
    AUTO(buffer_clear) Buffer wanted = {0};
    buffer_printf(&text, "\xef\xbb\xbf");
    for (int line = 1; line <= 20000; line++) {
        buffer_printf(&text, "{\"argv\":[\"é😀😀😀😀%d\"]}\r\n", line);
        buffer_printf(&wanted, "%d=é😀😀😀😀%d ", line, line);
    }
    static const char *const encodings[] = {"UTF-8", "UTF-16LE", "UTF-16BE"};
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        AUTO(buffer_clear) Buffer file = encode(encodings[i], buffer_bytes(&text));
        expect(buffer_bytes(&file), wanted.data, NULL);
    }
    AUTO(buffer_clear) Buffer cut = encode("UTF-16", bytes_of(A "\n" B));
    expect((Bytes){cut.data, cut.size - 1}, "1=a stop:2", "save it as UTF-8");
}

static void guesses_no_other_encoding(UNUSED void **state) {
    static const char *const encodings[] = {"UTF-16LE", "UTF-16BE", "UTF-32", "UTF-32BE"};
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        AUTO(buffer_clear) Buffer file = encode(encodings[i], bytes_of(A "\n" B));
        expect(buffer_bytes(&file), "stop:1", "save it as UTF-8");
    }
}

static void defaults_yield_to_the_job(UNUSED void **state) {
    json_t *defaults = json_pack("{s[s]}", "argv", "default");
    AUTO(free) char *seen = read_all(bytes_of(A "\n{}\n{\"argv\": null}"), defaults, &(Error){0});
    assert_string_equal(seen, "1=a 2=default 3=default ");
    json_decref(defaults);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_layout),
        cmocka_unit_test(a_broken_line_spoils_no_other),
        cmocka_unit_test(names_the_line_and_the_cause),
        cmocka_unit_test(reads_every_encoding),
        cmocka_unit_test(guesses_no_other_encoding),
        cmocka_unit_test(defaults_yield_to_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
