/* What a lockfile may say, and what the installer gets to see of it. */
#include "tests/unit/unit.h"
#include "worker/run/packages/lockfile.h"

static void pip_files_as_tools_write_them(UNUSED void **state) {
    AUTO(buffer_clear) Buffer out = {0};
    const char *text = "\xef\xbb\xbf# caf\xc3\xa9\r\n--index-url https://mirror.example/simple\r\n"
                       "a_b[x, y] == 1.0+cpu ; python_version < \"4\" \\\r\n"
                       "  --hash=sha256:00 # via c\r\n\r\n  c===2!3";
    assert_int_equal(lockfile_clean_pip(text, &out, NULL), 0);
    assert_string_equal(out.data, "\n\na_b[x, y] == 1.0+cpu ; python_version < \"4\"    "
                                  "--hash=sha256:00\n\n\nc===2!3\n");
}

static void pip_refusals_name_the_line(UNUSED void **state) {
    static const Pair cases[] = {
        {"a", "line 1: \"a\" is not pinned"},
        {"a==1\n\nb>=1", "line 3: \"b>=1\" is not pinned"},
        {"a==1.*", "not pinned"},
        {"a==", "not pinned"},
        {"a==1,<2", "not pinned"},
        {"a @ https://files.example/a.whl", "not pinned"},
        {"./a==1", "not pinned"},
        {"a==1 \\\n --hash=x\n-r more.txt", "line 3: the option -r is not allowed"},
        {"-e .", "the option -e"},
        {"--extra-index-url=https://other.example", "the option --extra-index-url is"},
        {"--pre --find-links /", "the option --find-links"},
        {"a==1 ;\f-e .", "printable ASCII"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(buffer_clear) Buffer out = {0};
        Error error;
        assert_int_equal(lockfile_clean_pip(cases[i].name, &out, &error), -EINVAL);
        assert_contains(error.text, cases[i].value);
    }
}

#define NPM_LOCK(package) "{\"packages\":{\"\":{\"name\":\"app\"},\"node_modules/a\":" package "}}"

static void npm_loses_its_addresses(UNUSED void **state) {
    AUTO(buffer_clear) Buffer lock = {0};
    AUTO(buffer_clear) Buffer manifest = {0};
    const char *text =
        NPM_LOCK("{\"version\":\"1.2.3-rc.1\",\"resolved\":\"https://npm.example/a/-/a.tgz\"}");
    assert_int_equal(lockfile_clean_npm(text, &lock, &manifest, NULL), 0);
    assert_string_equal(lock.data, NPM_LOCK("{\"version\":\"1.2.3-rc.1\"}"));
    assert_string_equal(manifest.data, "{\"name\":\"app\"}");
}

static void npm_refusals_name_the_package(UNUSED void **state) {
    static const Pair cases[] = {
        {"a==1", "not a package-lock.json"},
        {"{\"dependencies\":{\"a\":\"^1\"}}", "version 2 or 3"},
        {NPM_LOCK("{\"version\":\"^1.0.0\"}"), "node_modules/a is not pinned"},
        {NPM_LOCK("{\"version\":\"1.2\"}"), "node_modules/a is not pinned"},
        {NPM_LOCK("{\"version\":\"1.0.0\",\"resolved\":\"https://x.example/a.tgz\"}"),
         "node_modules/a comes from"},
        {NPM_LOCK("{\"version\":\"1.0.0\",\"dependencies\":{\"b\":\"https://x.example/b\"}}"),
         "b comes from"},
        {NPM_LOCK("7"), "node_modules/a is not pinned"},
        {NPM_LOCK("{\"link\":true}"), "node_modules/a comes from"},
        {NPM_LOCK("{\"version\":\"1.0.0\",\"resolved\":\"git+ssh://git.example/a\"}"),
         "comes from"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Error error;
        assert_int_equal(lockfile_clean_npm(cases[i].name, &(Buffer){0}, &(Buffer){0}, &error),
                         -EINVAL);
        assert_contains(error.text, cases[i].value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pip_files_as_tools_write_them),
        cmocka_unit_test(pip_refusals_name_the_line),
        cmocka_unit_test(npm_loses_its_addresses),
        cmocka_unit_test(npm_refusals_name_the_package),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
