#include "producer-cli/commands/output/difference.h"

#include <string.h>

#include "common/base/text.h"

enum { CONTEXT_BYTES = 60, SHOWN_BYTES = 160 };

typedef struct Contrast {
    Arena *arena;
    Differences found;
    const char *part; /* Such as "case 2 ", before each name. */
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

static void compare_run(Contrast *contrast, const RunResult *before, const RunResult *after) {
    compare_text(contrast, "status", status_name(before->status), status_name(after->status));
    compare_number(contrast, "exit code", before->exit_code, after->exit_code);
    compare_number(contrast, "signal", before->signal, after->signal);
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
    Contrast contrast = {arena, .part = ""};
    compare_run(&contrast, &before->run, &after->run);
    compare_number(&contrast, "number of cases", some_long((int64_t)before->cases.count),
                   some_long((int64_t)after->cases.count));
    for (size_t i = 0; i < before->cases.count && i < after->cases.count; i++) {
        contrast.part = arena_printf(arena, "case %zu ", i + 1);
        compare_run(&contrast, &before->cases.items[i], &after->cases.items[i]);
    }
    contrast.part = "file ";
    FOR_EACH (file, before->files)
        compare_text(&contrast, file->path, file->sha256, hash_of_file(after, file->path));
    FOR_EACH (file, after->files)
        if (!hash_of_file(before, file->path))
            note(&contrast, file->path, NULL, file->sha256);
    return contrast.found;
}
