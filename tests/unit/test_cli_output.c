#include "tests/unit/unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "producer-cli/client/batch/id_table.h"
#include "producer-cli/client/report/summary.h"
#include "producer-cli/commands/output/collect.h"
#include "producer-cli/commands/output/print.h"
#include "producer-cli/mcp/content.h"

/* Counts the subsets of k samples that hold one of the first `passed`. */
static double pass_at_k_by_counting(int samples, int passed, int k) {
    int subsets = 0;
    int with_a_pass = 0;
    for (unsigned subset = 0; subset < 1U << samples; subset++) {
        if (__builtin_popcount(subset) == k) {
            subsets++;
            with_a_pass += (subset & ((1U << passed) - 1)) != 0;
        }
    }
    return (double)with_a_pass / subsets;
}

static void pass_at_k_is_the_share_of_subsets_that_pass(UNUSED void **state) {
    for (int samples = 1; samples <= 10; samples++)
        for (int passed = 0; passed <= samples; passed++)
            for (int k = 1; k <= samples; k++)
                assert_float_equal(pass_at_k(samples, passed, k),
                                   pass_at_k_by_counting(samples, passed, k), 1e-6);
    assert_float_equal(pass_at_k(100000, 1, 100), 0.001, 1e-9);
}

static void add(Summary *summary, const char *task, Status status, int64_t wall_ms) {
    Result result = {.id = task, .run = {.status = status, .wall_ms = wall_ms}};
    result.labels = (Pairs){&(Pair){"task", task}, 1};
    summary_add(summary, &result);
}

static void platform_errors_are_not_wrong_answers(UNUSED void **state) {
    AUTO(summary_clear) Summary summary = {.label = "task"};
    add(&summary, "a", STATUS_OK, 10);
    add(&summary, "a", STATUS_OK, 20);
    add(&summary, "a", STATUS_ERROR, 9000);
    add(&summary, "b", STATUS_OK, 30);
    add(&summary, "b", STATUS_TIMEOUT, 500);
    add(&summary, "b", STATUS_FAILED, 40);
    add(&summary, "b", STATUS_WRONG_ANSWER, 50);
    add(&summary, "c", STATUS_CANCELLED, 0);
    AUTO(json_decref) json_t *json = summary_to_json(&summary, (int64_t[]){1, 2, 3}, 3);

    const json_t *scores = json_object_get(json, "pass_at_k");
    assert_float_equal(json_real_value(json_object_get(scores, "1")), (1 + 0.25) / 2, 1e-6);
    assert_float_equal(json_real_value(json_object_get(scores, "2")), (1 + 0.5) / 2, 1e-6);
    assert_null(json_object_get(scores, "3"));
    assert_int_equal(json_number_at(json, "platform_errors"), 1);
    assert_int_equal(json_number_at(json, "verdicts"), 6);
    assert_int_equal(json_number_at(json_object_get(json, "wall_ms"), "p50"), 30);
    assert_int_equal(json_number_at(json_object_get(json, "wall_ms"), "max"), 500);
    const json_t *slowest = json_object_get(json, "slowest");
    assert_int_equal(json_number_at(json_array_get(slowest, 0), "wall_ms"), 500);
    assert_int_equal(json_number_at(json_array_get(slowest, 4), "wall_ms"), 20);
}

static void causes_are_bounded_and_every_failure_is_counted(UNUSED void **state) {
    AUTO(summary_clear) Summary summary = {0};
    for (int i = 0; i < SUMMARY_CAUSES_MAX + 50; i++) {
        AUTO(free) char *errors = xasprintf("E%dError: \xff", i);
        summary_add(&summary, &(Result){.run = {STATUS_FAILED, .err = {bytes_of(errors)}}});
    }
    json_auto_t *json = summary_to_json(&summary, NULL, 0);
    const json_t *failures = json_object_get(json, "failures");
    assert_int_equal(json_array_size(failures), SUMMARY_CAUSES_MAX + 1);
    assert_string_equal(json_text_at(json_array_get(failures, 0), "cause"), "other");
    assert_int_equal(json_number_at(json_array_get(failures, 0), "count"), 50);
}

static void a_model_sees_tests_but_no_checker(UNUSED void **state) {
    RunResult run = {STATUS_WRONG_ANSWER, .message = "No.", .checker_message = "wanted 4711"};
    TestResult tests[] = {{"a", TEST_PASSED}, {"b", TEST_FAILED, "wanted 4711"}};
    Result result = {.run = run, .cases = {&run, 1}, .tests = {tests, 2}};
    json_auto_t *content = content_of_result(&result, NULL, NULL);
    AUTO(free) char *text = json_dumps(content, 0);
    assert_non_null(strstr(text, "[test b failed]\\n[1 of 2 tests passed]"));
    assert_null(strstr(text, "4711"));
}

static int enter_new_folder(void **state) {
    char *path = xstrdup("/tmp/mayfly-test-XXXXXX");
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *walk) {
    return remove(path);
}

static int remove_folder(void **state) {
    AUTO(free) char *path = *state;
    return chdir("/") || nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int collect(const char *id, const char *path) {
    Result result = {.id = id, .files = {&(ResultFile){path, 3, .data = bytes_of("new")}, 1}};
    return (id ? collect_write_by_id : collect_write)(&result, "out", NULL, &(Error){0});
}

static void assert_file(const char *path, const char *text) {
    AUTO(buffer_clear) Buffer content = {0};
    assert_int_equal(file_read(AT_FDCWD, path, 100, &content), 0);
    assert_string_equal(content.data, text);
}

static void collected_files_stay_in_their_folder(void **state) {
    assert_int_equal(file_replace(AT_FDCWD, "victim", 0644, bytes_of("old")), 0);
    assert_int_equal(collect(NULL, "a/b/c.txt"), 0);
    assert_file("out/a/b/c.txt", "new");

    assert_int_equal(symlink("..", "out/up"), 0);
    AUTO(free) char *absolute = xasprintf("%s/victim", (char *)*state);
    const char *refused[] = {"../victim", "a/../../victim", absolute, "up/victim", "", "a/", "."};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_true(collect(NULL, refused[i]) < 0);

    assert_int_equal(symlink("../victim", "out/link"), 0);
    assert_int_equal(collect(NULL, "link"), 0);
    assert_file("out/link", "new");
    assert_int_equal(collect("..", "victim"), 0);
    assert_file("out/%2E./victim", "new");
    assert_int_equal(collect("set/1", "x"), 0);
    assert_file("out/set%2F1/x", "new");
    assert_file("victim", "old");
}

static void the_id_table_keeps_every_id_as_it_grows(UNUSED void **state) {
    enum { COUNT = 10000 };
    IdTable table = {0};
    char id[16];
    for (int pass = 0; pass < 2; pass++) {
        for (unsigned i = 0; i < COUNT; i++) {
            bool added;
            snprintf(id, sizeof id, "%u", i);
            IdEntry *entry = id_table_add(&table, id, &added);
            assert_int_equal(added, pass == 0);
            assert_int_equal(entry->place, pass ? i : 0);
            entry->place = i;
        }
    }
    assert_int_equal(table.count, COUNT);
    assert_null(id_table_find(&table, "other"));
    id_table_clear(&table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pass_at_k_is_the_share_of_subsets_that_pass),
        cmocka_unit_test(causes_are_bounded_and_every_failure_is_counted),
        cmocka_unit_test(a_model_sees_tests_but_no_checker),
        cmocka_unit_test(platform_errors_are_not_wrong_answers),
        cmocka_unit_test_setup_teardown(collected_files_stay_in_their_folder, enter_new_folder,
                                        remove_folder),
        cmocka_unit_test(the_id_table_keeps_every_id_as_it_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
