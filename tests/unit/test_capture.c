#include "tests/unit/unit.h"

#include "common/base/text.h"
#include "worker/run/step/capture.h"

static Pair secrets[] = {{"A", "hunter2"}, {"B", "ter2go"}, {"C", "hunter2-long"}};

/* Feeds `text` in pieces of `piece` bytes. */
static Bytes capture(Arena *arena, const char *text, size_t piece, size_t limit, bool *truncated) {
    Capture state = {.limit = limit, .mask.secrets = {secrets, COUNT_OF(secrets)}};
    for (size_t at = 0, size = strlen(text); at < size; at += piece)
        capture_feed(&state, (Bytes){text + at, size - at < piece ? size - at : piece});
    assert_int_equal(state.written, strlen(text));
    return capture_finish(&state, arena, truncated);
}

static void secrets_are_masked_however_they_are_split(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    const Pair cases[] = {
        {"a hunter2 b", "a *** b"},       {"hunter2hunter2", "******"},
        {"hunhunter2", "hun***"},         {"hunter2go!", "***!"},
        {"hunter2-long.", "***."},        {"hunter2-lon", "***-lon"},
        {"ends in hunt", "ends in hunt"}, {"", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t piece = 1; piece < 16; piece++) {
            bool truncated;
            assert_string_equal(capture(&arena, cases[i].name, piece, 100, &truncated).data,
                                cases[i].value);
            assert_false(truncated);
        }
    }
}

static void a_cut_leaves_no_part_of_a_secret(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    for (size_t limit = 1; limit < 40; limit++) {
        bool truncated;
        Bytes kept = capture(&arena, "..hunter2.....hunter2....hunter2..", 3, limit, &truncated);
        assert_int_equal(strspn(kept.data, ".*"), kept.size);
        assert_in_range(kept.size, 0, limit);
    }
}

static void head_and_tail_are_kept(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    bool truncated;
    for (size_t piece = 1; piece < 30; piece++) {
        Bytes kept = capture(&arena, "0123456789abcdefgABCDEFGHIJ", piece, 7, &truncated);
        assert_string_equal(kept.data, "012GHIJ");
        assert_true(truncated);
    }
    assert_string_equal(capture(&arena, "0123456", 2, 7, &truncated).data, "0123456");
    assert_false(truncated);
}

static void a_cut_is_marked_and_text_stays_text(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer text = {0};
    for (int i = 0; i < 1000; i++)
        buffer_printf(&text, "漢");
    bool truncated;
    for (size_t limit = 256; limit < 270; limit++) {
        Bytes kept = capture(&arena, text.data, 100, limit, &truncated);
        assert_true(utf8_is_valid(kept));
        assert_in_range(kept.size, limit / 2, limit);
    }
    assert_contains(capture(&arena, text.data, 7, 256, &truncated).data,
                    "漢\n[... 2796 bytes omitted ...]\n漢");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_masked_however_they_are_split),
        cmocka_unit_test(a_cut_leaves_no_part_of_a_secret),
        cmocka_unit_test(head_and_tail_are_kept),
        cmocka_unit_test(a_cut_is_marked_and_text_stays_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
