/* The notes beside a ledger, and the membership that fences its commit. */
#include "tests/unit/unit.h"
#include "worker/fleet/kafka/intake.h"

static void notes_of_version_1_are_read_and_written(UNUSED void **state) {
    static const char stored[] = "mayfly-notes1 41 1700000000000 40 2 -33 1";
    Mark mark = {0};
    notes_decode(&mark.notes, bytes_of(stored));
    assert_int_equal(mark.notes.witness.offset, 41);
    assert_int_equal(mark.notes.witness.newest_ms, 1700000000000);
    assert_int_equal(mark_attempts(&mark, 40), 2);
    assert_int_equal(mark_attempts(&mark, 7), 1);
    assert_int_equal(mark_attempts(&mark, 8), 0);
    AUTO(buffer_clear) Buffer text = {0};
    notes_encode(&mark.notes, &text);
    assert_string_equal(text.data, stored);

    mark.ledger.next = 8;
    mark_set_attempts(&mark, 40, 3);
    assert_int_equal(mark.notes.count, 1);
    assert_int_equal(mark_attempts(&mark, 40), 3);
}

static void the_notes_hold_600_attempts(UNUSED void **state) {
    enum { FIRST = 2000000000, COUNT = 600 };
    Mark mark = {0}, read = {0};
    for (int i = 0; i < COUNT; i++)
        mark_set_attempts(&mark, FIRST + 99 * i, 3);
    AUTO(buffer_clear) Buffer text = {0};
    notes_encode(&mark.notes, &text);
    assert_true(text.size <= LEDGER_METADATA_MAX);
    notes_decode(&read.notes, buffer_bytes(&text));
    assert_int_equal(read.notes.count, COUNT);
}

static bool names(const char *in_membership, const char *member_id) {
    rd_kafka_consumer_group_metadata_t *group =
        rd_kafka_consumer_group_metadata_new_with_genid("workers", 7, in_membership, NULL);
    void *data = NULL;
    size_t size = 0;
    assert_null(rd_kafka_consumer_group_metadata_write(group, &data, &size));
    bool named = membership_names((Bytes){data, size}, member_id);
    rd_kafka_mem_free(NULL, data);
    rd_kafka_consumer_group_metadata_destroy(group);
    return named;
}

static void only_a_membership_with_the_members_id_is_used(UNUSED void **state) {
    assert_true(names("mayfly-1f2e", "mayfly-1f2e"));
    assert_false(names("", "mayfly-1f2e"));
    assert_false(names("mayfly-0000", "mayfly-1f2e"));
    assert_false(names("", ""));
    assert_false(names("mayfly-1f2e", NULL));
    assert_false(membership_names(bytes_of("a form of some later librdkafka"), "mayfly-1f2e"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(notes_of_version_1_are_read_and_written),
        cmocka_unit_test(the_notes_hold_600_attempts),
        cmocka_unit_test(only_a_membership_with_the_members_id_is_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
