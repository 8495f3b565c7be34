#include "tests/unit/unit.h"

#include <sys/mman.h>

#include "common/base/io.h"
#include "common/base/units.h"
#include "common/settings/table.h"

static Error error;

/* Runs the whole of parsing. The lists end with NULL. Returns NULL on failure. */
static Settings *load(char **flags, const char *const *variables, const char *config) {
    AUTO(settings_free) Settings *settings = settings_new();
    AUTO(close) int fd = memfd_create("config", MFD_CLOEXEC);
    clearenv();
    for (; variables && *variables; variables += 2)
        setenv(variables[0], variables[1], 1);
    if (config) {
        assert_int_equal(fd_write_all(fd, bytes_of(config)), 0);
        setenv("MAYFLY_CONFIG", arena_printf(&settings->arena, "/proc/self/fd/%d", fd), 1);
    }
    for (int used; flags && *flags; flags += used)
        if ((used = settings_take_flag(settings, flags, &error)) <= 0)
            return NULL;
    return settings_finish(settings, &error) < 0 ? NULL : TAKE(settings);
}

#define FLAGS(...) ((char *[]){__VA_ARGS__, NULL})
#define VARIABLES(...) ((const char *[]){__VA_ARGS__, NULL})

static void a_flag_beats_a_variable_beats_the_file(UNUSED void **state) {
    AUTO(settings_free)
    Settings *settings =
        load(FLAGS("--slots", "3", "-X", "a.b=flag", "--images=x=1", "--images", "y=2, z=3"),
             VARIABLES("MAYFLY_SLOTS", "4", "MAYFLY_TOPIC_PREFIX", "env", "MAYFLY_KAFKA_A_B", "env",
                       "MAYFLY_KAFKA_C_D", "env", "MAYFLY_SECRET_KEY", "s", "MAYFLY_LEASE", ""),
             "slots=5\ntopic-prefix=file\nlease=2s\nimages=w=0\n[kafka]\nc.d=file\ne=file\n");
    assert_non_null(settings);
    assert_int_equal(settings->slots, 3);
    assert_string_equal(settings->group, "env.workers");
    assert_int_equal(settings->lease_ms, 2000);
    assert_int_equal(settings->images.count, 3);
    assert_string_equal(settings->images.items[2], "z=3");
    assert_string_equal(pairs_find(settings->kafka, "a.b"), "flag");
    assert_string_equal(pairs_find(settings->kafka, "c.d"), "env");
    assert_string_equal(pairs_find(settings->kafka, "e"), "file");
}

static void a_file_as_people_write_it(UNUSED void **state) {
    AUTO(free)
    char *config = xasprintf("\xef\xbb\xbf# note\r\n  Max_Memory = \"2 GiB\"\r\n"
                             "  slots: 7 # seven\r\naccept-bare=Yes\r\nbrokers=%0300d",
                             0);
    AUTO(settings_free) Settings *settings = load(NULL, NULL, config);
    assert_non_null(settings);
    assert_int_equal(settings->max_memory_bytes, 2 * GIB);
    assert_int_equal(settings->slots, 7);
    assert_true(settings->accept_bare);
    assert_int_equal(strlen(settings->brokers), 300);
}

static void odd_line_ends_and_pasted_spaces(UNUSED void **state) {
    AUTO(settings_free)
    Settings *settings = load(NULL, NULL, "# note\rgroup\u00a0=\u00a0x\u00a0y\u00a0\rslots = 3\r");
    assert_non_null(settings);
    assert_string_equal(settings->group, "x\u00a0y");
    assert_int_equal(settings->slots, 3);
}

static void mistakes_name_the_place_and_the_fix(UNUSED void **state) {
    assert_null(load(NULL, VARIABLES("MAYFLY_BROKER", "x"), NULL));
    assert_contains(error.text, "did you mean MAYFLY_BROKERS?");
    assert_null(load(NULL, NULL, "\nslotz = 1\n"));
    assert_contains(error.text, ":2: slotz is not a setting; did you mean slots?");
    assert_null(load(NULL, NULL, "slots\n"));
    assert_contains(error.text, ":1: expected NAME = VALUE");
    assert_null(load(FLAGS("--slots", "0"), NULL, NULL));
    assert_contains(error.text, "--slots: must be from 1 to 4096");
    assert_null(load(FLAGS("--lease"), NULL, NULL));
    assert_contains(error.text, "--lease needs a value");
    assert_null(load(FLAGS("--topic-prefix", "a b"), NULL, NULL));
    assert_contains(error.text, "topic-prefix");
}

static void credentials_are_hidden(UNUSED void **state) {
    char url[] = "--redis=redis://u:hunter2@h", property[] = "sasl.password=hunter2";
    AUTO(settings_free) Settings *settings = load(FLAGS(url, "-X", property), NULL, NULL);
    assert_string_equal(settings->redis, "redis://u:hunter2@h");
    assert_string_equal(url, "--redis=redis://*********@h");
    assert_string_equal(property, "sasl.password=*******");

    AUTO(free) char *text = NULL;
    FILE *out = open_memstream(&text, &(size_t){0});
    settings_print(out, settings);
    fclose(out);
    assert_contains(text, "sasl.password");
    assert_null(strstr(text, "hunter2"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flag_beats_a_variable_beats_the_file),
        cmocka_unit_test(a_file_as_people_write_it),
        cmocka_unit_test(odd_line_ends_and_pasted_spaces),
        cmocka_unit_test(mistakes_name_the_place_and_the_fix),
        cmocka_unit_test(credentials_are_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
