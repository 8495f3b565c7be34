#include <jansson.h>

#include "common/kafka/ledger.h"
#include "tests/unit/unit.h"

static Ledger through_kafka(const Ledger *ledger) {
    AUTO(buffer_clear) Buffer metadata = {0};
    int64_t offset = ledger_encode(ledger, &metadata);
    assert_true(metadata.size < LEDGER_METADATA_MAX);
    Ledger read;
    assert_int_equal(ledger_decode(&read, offset, buffer_bytes(&metadata), NULL), 0);
    return read;
}

static void test_jobs_finish_in_any_order(UNUSED void **state) {
    Ledger ledger = {0};
    for (int64_t offset = 10; offset < 16; offset++)
        assert_true(ledger_open(&ledger, offset));
    ledger_close(&ledger, 11, 12);
    ledger_close(&ledger, 13, 14);

    Ledger read = through_kafka(&ledger);
    for (int64_t offset = 0; offset < 20; offset++)
        assert_int_equal(ledger_is_finished(&read, offset),
                         offset < 10 || offset == 11 || offset == 13);
    assert_int_equal(ledger_first_unfinished(&read, 11), 12);
    assert_int_equal(ledger_backlog(&read, 0, 100), 88);
    assert_int_equal(ledger_backlog(&read, 11, 100), 87); /* Retention has taken one. */
    assert_int_equal(ledger_backlog(&read, 50, 100), 50);
}

static void test_a_full_ledger_fits_and_takes_no_more(UNUSED void **state) {
    Ledger ledger = {0};
    int64_t offset = INT64_MAX / 2, step = (INT64_C(1) << 35) - 1;
    for (int i = 0; i < LEDGER_OPEN_MAX; i++)
        assert_true(ledger_open(&ledger, offset += step));
    ledger_close(&ledger, ledger.next, offset + step);
    assert_false(ledger_open(&ledger, ledger.next));
    assert_true(ledger_open(&ledger, offset)); /* It is open already. */
    Ledger read = through_kafka(&ledger);
    assert_memory_equal(&read, &ledger, sizeof read);
}

static void test_an_operators_offset_is_taken_as_it_is(UNUSED void **state) {
    const char *texts[] = {"", "set by hand", "mayfly1:BwI=" /* Written for offset 7. */};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        Ledger read;
        assert_int_equal(ledger_decode(&read, 5, bytes_of(texts[i]), NULL), 0);
        assert_int_equal(read.next, 5);
        assert_int_equal(read.open_count, 0);
    }
}

static void test_damaged_or_newer_metadata_is_refused(UNUSED void **state) {
    const Pair cases[] = {
        {"mayfly2:BwI=", "newer"},   {"mayfly1:", "damaged"},     {"mayfly1:!!", "damaged"},
        {"mayfly1:BwA=", "damaged"}, {"mayfly1:B4A=", "damaged"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Ledger read;
        Error error;
        assert_int_equal(ledger_decode(&read, 7, bytes_of(cases[i].name), &error), -EBADMSG);
        assert_contains(error.text, cases[i].value);
    }
}

static void check_sample(const json_t *sample) {
    json_int_t offset, next;
    const char *metadata;
    json_t *open;
    assert_int_equal(json_unpack((json_t *)sample, "{sI ss so sI}", "offset", &offset, "metadata",
                                 &metadata, "open", &open, "next", &next),
                     0);
    Ledger read;
    assert_int_equal(ledger_decode(&read, offset, bytes_of(metadata), NULL), 0);
    assert_int_equal(read.next, next);
    assert_int_equal(read.open_count, json_array_size(open));
    for (size_t i = 0; i < read.open_count; i++)
        assert_int_equal(read.open[i], json_integer_value(json_array_get(open, i)));
}

static void test_version_1_stays_readable(UNUSED void **state) {
    FILE *file = fopen(SOURCE_DIR "/tests/fixtures/v1/commit-metadata.jsonl", "r");
    assert_non_null(file);
    int count = 0;
    for (json_t *sample; (sample = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); count++) {
        check_sample(sample);
        json_decref(sample);
    }
    assert_int_equal(fclose(file), 0);
    assert_int_equal(count, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_jobs_finish_in_any_order),
        cmocka_unit_test(test_a_full_ledger_fits_and_takes_no_more),
        cmocka_unit_test(test_an_operators_offset_is_taken_as_it_is),
        cmocka_unit_test(test_damaged_or_newer_metadata_is_refused),
        cmocka_unit_test(test_version_1_stays_readable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
