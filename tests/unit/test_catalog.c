#include "producer-cli/gateway/catalog/csv.h"
#include "producer-cli/gateway/catalog/selection.h"
#include "tests/unit/unit.h"

static void add(Catalog *catalog, int id, Status status, int64_t time_ms, int64_t wall_ms) {
    AUTO(free) char *name = xasprintf("%d", id);
    Result result = {.id = name, .batch = "b", .run = {status, .wall_ms = wall_ms}};
    Audit audit = {.result = &result, .finished_ms = some_long(time_ms)};
    catalog_add_audit(catalog, &audit);
}

static void test_the_same_record_counts_in_any_order(UNUSED void **state) {
    for (int order = 0; order < 6; order++) {
        for (Status second = STATUS_ERROR; second <= STATUS_OK; second++) {
            const Status statuses[] = {STATUS_REJECTED, second, STATUS_CANCELLED};
            Catalog catalog = {GIB};
            for (int i = 0; i < 3; i++) {
                int which = (order + (order < 3 ? i : 3 - i)) % 3;
                add(&catalog, 1, statuses[which], 10 + which, 0);
                catalog_add_pending(&catalog, &(PendingJob){"b", "1", .submitted_ms = 10 + which});
            }
            Selection selection = {0};
            selection_bind(&selection, &catalog);
            size_t place = 0;
            assert_int_equal(selection_next(&selection, &place)->state,
                             second == STATUS_OK ? STATUS_OK : STATUS_CANCELLED);
            assert_null(selection_next(&selection, &place));
            catalog_clear(&catalog);
        }
    }
}

static void test_a_page_is_a_slice_of_the_sorted_whole(UNUSED void **state) {
    enum { JOBS = 6000 };
    Catalog catalog = {GIB};
    for (int i = 0; i < JOBS; i++)
        add(&catalog, i, STATUS_OK, 1 + i, i * 7919 % 101);
    Selection selection = {0};
    selection_bind(&selection, &catalog);
    for (RowOrder order = BY_LATEST; order <= BY_SCORE; order++) {
        AUTO(buffer_clear) Buffer whole = {0};
        assert_int_equal(selection_rank(&selection, order, SIZE_MAX, &whole), JOBS);
        for (size_t wanted = 1; wanted < JOBS; wanted *= 7) {
            AUTO(buffer_clear) Buffer start = {0};
            assert_int_equal(selection_rank(&selection, order, wanted, &start), JOBS);
            assert_memory_equal(start.data, whole.data, wanted * sizeof(RankedRow));
        }
    }
    catalog_clear(&catalog);
}

static void test_it_forgets_exactly_the_jobs_before_its_horizon(UNUSED void **state) {
    enum { JOBS = 10007 };
    Catalog catalog = {512 * KIB};
    for (int i = 0; i < JOBS; i++) {
        add(&catalog, i, STATUS_OK, 1 + i * 31 % JOBS, 0);
        assert_true(catalog.rows.size < catalog.max_bytes);
    }
    assert_in_range(catalog_count(&catalog), 500, JOBS / 2);
    assert_int_equal(catalog_count(&catalog), JOBS - catalog.since_ms);
    catalog_clear(&catalog);
}

static void test_no_cell_is_a_formula(UNUSED void **state) {
    json_auto_t *row =
        json_pack("{ss ss ss ss ss ss ss si sn s{ss}}", "a", "=1", "b", " -1", "c", "\t@x", "d",
                  "x;+1", "e", "x\n=1", "f", "\",=1", "g", "＝1", "h", -1, "i", "j", "k", "v");
    AUTO(buffer_clear) Buffer text = {0};
    csv_append_values(&text, row);
    assert_string_equal(text.data, "\"'=1\",\"' -1\",\"\\t@x\",\"x;'+1\",\"x\\n=1\",\"\"\",=1\","
                                   "\"'＝1\",-1,,\"{\"\"k\"\": \"\"v\"\"}\"\r\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_same_record_counts_in_any_order),
        cmocka_unit_test(test_a_page_is_a_slice_of_the_sorted_whole),
        cmocka_unit_test(test_it_forgets_exactly_the_jobs_before_its_horizon),
        cmocka_unit_test(test_no_cell_is_a_formula),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
