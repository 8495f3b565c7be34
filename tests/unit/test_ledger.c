#include <jansson.h>

#include "common/kafka/ledger.h"
#include "tests/unit/unit.h"

static Ledger through_kafka(const Ledger *ledger) {
    AUTO(buffer_clear) Buffer metadata = {0};
    int64_t offset = ledger_encode(ledger, &metadata);
    assert_true(metadata.size <= LEDGER_METADATA_MAX);
    Ledger read;
    assert_int_equal(ledger_decode(&read, offset, buffer_bytes(&metadata), NULL), 0);
    return read;
}

static void test_jobs_finish_in_any_order(UNUSED void **state) {
    Ledger ledger = {0};
    for (int64_t offset = 10; offset < 16; offset++)
        ledger_open(&ledger, offset);
    ledger_close(&ledger, 11, 12);
    ledger_close(&ledger, 13, 14);

    Ledger read = through_kafka(&ledger);
    for (int64_t offset = 0; offset < 20; offset++)
        assert_int_equal(ledger_is_finished(&read, offset, (Flow){1, 1}),
                         offset < 10 || offset == 11 || offset == 13);
    assert_int_equal(ledger_first_open(&read, 11), 12);
    assert_int_equal(ledger_backlog(&read, 0, 100), 88);
    assert_int_equal(ledger_backlog(&read, 11, 100), 87); /* Retention has taken one. */
    assert_int_equal(ledger_backlog(&read, 50, 100), 50);
}

static void test_a_full_ledger_fits_and_takes_no_more(UNUSED void **state) {
    const int64_t steps[] = {1, 127, 128, 20000, INT64_C(1) << 26};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        int64_t offset = INT64_MAX / 2, far = offset + (INT64_C(1) << 33);
        Ledger ledger = {.audited_until = INT64_MAX};
        ledger_open(&ledger, offset);
        for (uint32_t n = 0;
             ledger_defer(&ledger, (Flow){~n, n < LEDGER_BATCH_SPANS_MAX ? ~n : 0}, far); n++)
            ledger.spans[n].count = (ledger.spans[n].to += INT64_C(1) << 33) - far;
        assert_int_equal(ledger.span_count, LEDGER_SPANS_MAX);
        while (ledger_has_room(&ledger))
            ledger_open(&ledger, offset += steps[i]);
        assert_true(ledger.open_count >= (steps[i] < 128 ? LEDGER_OPEN_MAX : 400));
        ledger_close(&ledger, ledger.next, far + (INT64_C(1) << 34) + (offset - INT64_MAX / 2));
        Ledger read = through_kafka(&ledger);
        assert_memory_equal(&read, &ledger, sizeof read);
    }
}

static void test_spans_hold_their_own_flows_alone(UNUSED void **state) {
    const Flow large = {1, 1}, small = {1, 2}, other = {2, 5};
    Ledger ledger = {0};
    for (int64_t offset = 0; offset < 200000; offset += 2) {
        assert_true(ledger_defer(&ledger, large, offset));
        ledger_open(&ledger, offset + 1);
        ledger_close(&ledger, offset + 1, offset + 2);
    }
    assert_true(ledger_defer(&ledger, (Flow){other.tenant}, 200000));
    ledger_open(&ledger, 0);
    ledger_cut_span(&ledger, large, 1, 1);

    Ledger read = through_kafka(&ledger);
    assert_int_equal(ledger_backlog(&read, 0, 200001), 100001);
    assert_int_equal(ledger_backlog(&read, 200000, 200001), 1);
    assert_false(ledger_is_finished(&read, 0, large) || ledger_is_finished(&read, 5000, large));
    assert_true(ledger_is_finished(&read, 5001, small));
    assert_false(ledger_is_finished(&read, 200000, other));
    ledger_cut_span(&read, large, 199999, 0);
    assert_null(ledger_span(&read, large));
}

static void test_the_hashes_of_flows_never_change(UNUSED void **state) {
    assert_true(
        flow_equal(flow_of((Bytes){0}, bytes_of("foobar")), (Flow){0x811c9dc5, 0xbf9cf968}));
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
        {"mayfly3:BwI=", "newer"}, {"mayfly2:BwI=", "damaged"}, {"mayfly1:", "damaged"},
        {"mayfly1:!!", "damaged"}, {"mayfly1:BwA=", "damaged"}, {"mayfly1:B4A=", "damaged"},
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
        cmocka_unit_test(test_spans_hold_their_own_flows_alone),
        cmocka_unit_test(test_the_hashes_of_flows_never_change),
        cmocka_unit_test(test_an_operators_offset_is_taken_as_it_is),
        cmocka_unit_test(test_damaged_or_newer_metadata_is_refused),
        cmocka_unit_test(test_version_1_stays_readable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
