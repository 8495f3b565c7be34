#include "producer-cli/client/report/difference.h"

#include <string.h>

#include "common/base/text.h"

enum { CONTEXT_BYTES = 60, SHOWN_BYTES = 160 };

typedef struct Contrast {
    Arena *arena;
    Differences found;
    const char *part; /* Such as "case 2 ", before each name. */
    bool has_scores;  /* Records of the first release have none. */
    bool has_tests;   /* They stand for the output, in which a test runner prints its times. */
} Contrast;

static void note(Contrast *contrast, const char *what, const char *before, const char *after) {
    Difference difference = {arena_printf(contrast->arena, "%s%s", contrast->part, what),
                             before ? before : "(none)", after ? after : "(none)"};
    *LIST_ADD(contrast->arena, &contrast->found) = difference;
}

static void compare_text(Contrast *contrast, const char *what, const char *before,
                         const char *after) {
    if (!text_equal(before, after))
        note(contrast, what, before, after);
}

static void compare_number(Contrast *contrast, const char *what, MaybeLong before,
                           MaybeLong after) {
    Arena *arena = contrast->arena;
    compare_text(contrast, what,
                 before.set ? arena_printf(arena, "%lld", (long long)before.value) : NULL,
                 after.set ? arena_printf(arena, "%lld", (long long)after.value) : NULL);
}

static const char *excerpt(Arena *arena, Bytes text, size_t start) {
    if (start >= text.size)
        return NULL;
    size_t size = text.size - start < SHOWN_BYTES ? text.size - start : SHOWN_BYTES;
    const char *end = memchr(text.data + start, '\n', size);
    AUTO(buffer_clear) Buffer escaped = {0};
    text_append_escaped(
        &escaped, (Bytes){text.data + start, end ? (size_t)(end + 1 - text.data) - start : size},
        "");
    return arena_text(arena, escaped.data);
}

static void compare_stream(Contrast *contrast, const char *name, const Stream *before,
                           const Stream *after) {
    Arena *arena = contrast->arena;
    Bytes old = before->kept;
    Bytes new = after->kept;
    size_t same = 0;
    size_t line = 1;
    size_t line_start = 0;
    while (same < old.size && same < new.size &&old.data[same] == new.data[same]) {
        if (old.data[same++] == '\n') {
            line++;
            line_start = same;
        }
    }
    if (same == old.size && same == new.size) {
        compare_number(contrast, arena_printf(arena, "%s bytes", name),
                       some_long(before->total_bytes), some_long(after->total_bytes));
        return;
    }
    size_t start = same - line_start > CONTEXT_BYTES ? same - CONTEXT_BYTES : line_start;
    note(contrast, arena_printf(arena, "%s, line %zu", name, line), excerpt(arena, old, start),
         excerpt(arena, new, start));
}

static const char *score_text(Arena *arena, MaybeDouble score) {
    return score.set ? arena_printf(arena, "%.15g", score.value) : NULL;
}

static Stream value_as_stream(const RunResult *run) {
    return (Stream){bytes_of(run->returned ?: "")};
}

static json_t *statuses_by_name(TestResults tests) {
    json_t *statuses = json_object();
    FOR_EACH (test, tests) {
        const char *name = test->name ?: "";
        const char *before = json_string_value(json_object_get(statuses, name));
        json_object_set_new_nocheck(statuses, name,
                                    json_sprintf("%.100s%s%s", before ?: "", before ? ", " : "",
                                                 test_status_name(test->status)));
    }
    return statuses;
}

static void compare_tests(Contrast *contrast, TestResults before, TestResults after) {
    json_auto_t *old = statuses_by_name(before);
    json_auto_t *new = statuses_by_name(after);
    json_auto_t *all = json_copy(old);
    json_object_update(all, new);
    contrast->part = "test ";
    const char *name;
    json_t *unused;
    json_object_foreach (all, name, unused)
        compare_text(contrast, name,
                     arena_text(contrast->arena, json_string_value(json_object_get(old, name))),
                     arena_text(contrast->arena, json_string_value(json_object_get(new, name))));
}

static void compare_run(Contrast *contrast, const RunResult *before, const RunResult *after) {
    compare_text(contrast, "status", status_name(before->status), status_name(after->status));
    compare_number(contrast, "exit code", before->exit_code, after->exit_code);
    compare_number(contrast, "signal", before->signal, after->signal);
    if (contrast->has_scores)
        compare_text(contrast, "score", score_text(contrast->arena, before->score),
                     score_text(contrast->arena, after->score));
    Stream values[] = {value_as_stream(before), value_as_stream(after)};
    if (contrast->part[0])
        compare_stream(contrast, "returned value", &values[0], &values[1]);
    if (contrast->has_tests)
        return;
    compare_stream(contrast, "stdout", &before->out, &after->out);
    compare_stream(contrast, "stderr", &before->err, &after->err);
}

static const char *hash_of_file(const Result *result, const char *path) {
    FOR_EACH (file, result->files)
        if (text_equal(file->path, path))
            return file->sha256;
    return NULL;
}

Differences differences_between(const Result *before, const Result *after, Arena *arena) {
    Contrast contrast = {arena, .part = "", .has_scores = before->cases_judged > 0,
                         .has_tests = before->tests.count && after->tests.count};
    compare_run(&contrast, &before->run, &after->run);
    compare_number(&contrast, "number of cases", some_long((int64_t)before->cases.count),
                   some_long((int64_t)after->cases.count));
    for (size_t i = 0; i < before->cases.count && i < after->cases.count; i++) {
        contrast.part = arena_printf(arena, "case %zu ", i + 1);
        compare_run(&contrast, &before->cases.items[i], &after->cases.items[i]);
    }
    compare_tests(&contrast, before->tests, after->tests);
    contrast.part = "file ";
    FOR_EACH (file, before->files)
        compare_text(&contrast, file->path, file->sha256, hash_of_file(after, file->path));
    FOR_EACH (file, after->files)
        if (!hash_of_file(before, file->path))
            note(&contrast, file->path, NULL, file->sha256);
    return contrast.found;
}
