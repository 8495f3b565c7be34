/*
 * Version 1 of the notes is "mayfly-notes1" and then decimal numbers, each after a space: the
 * witness's offset and time, and for each job its offset less the one before it, and its attempts.
 */
#include "common/kafka/mark.h"

#include <string.h>

#define VERSION_1 "mayfly-notes1 "

enum { JOB_TEXT_MAX_BYTES = 32 };

int mark_attempts(const Mark *mark, int64_t offset) {
    for (size_t i = 0; i < mark->notes.count; i++)
        if (mark->notes.jobs[i].offset == offset)
            return mark->notes.jobs[i].attempts;
    return 0;
}

static void add(Notes *notes, int64_t offset, int64_t attempts) {
    if (attempts <= 0 || attempts > JOB_MAX_ATTEMPTS || notes->count == NOTES_JOBS_MAX)
        return;
    notes->jobs[notes->count].offset = offset;
    notes->jobs[notes->count++].attempts = (int)attempts;
}

/* A note does not say whose job it is, so one within a span stays for as long as there is room. */
static bool may_be_unfinished(const Mark *mark, int64_t offset) {
    const Ledger *ledger = &mark->ledger;
    for (size_t i = 0; mark->notes.count < NOTES_JOBS_MAX / 2 && i < ledger->span_count; i++)
        if (ledger->spans[i].from <= offset && offset < ledger->spans[i].to)
            return true;
    return ledger_first_open(ledger, offset) == offset;
}

void mark_set_attempts(Mark *mark, int64_t offset, int attempts) {
    Notes *notes = &mark->notes;
    size_t kept = 0;
    for (size_t i = 0; i < notes->count; i++)
        if (notes->jobs[i].offset != offset && may_be_unfinished(mark, notes->jobs[i].offset))
            notes->jobs[kept++] = notes->jobs[i];
    notes->count = kept;
    add(notes, offset, attempts);
}

void notes_encode(const Notes *notes, Buffer *text) {
    size_t limit = text->size + LEDGER_METADATA_MAX - JOB_TEXT_MAX_BYTES;
    buffer_printf(text, VERSION_1 "%lld %lld", (long long)notes->witness.offset,
                  (long long)notes->witness.newest_ms);
    int64_t last = 0;
    for (size_t i = 0; i < notes->count && text->size <= limit; last = notes->jobs[i++].offset)
        buffer_printf(text, " %lld %d", (long long)(notes->jobs[i].offset - last),
                      notes->jobs[i].attempts);
}

void notes_decode(Notes *notes, Bytes text) {
    AUTO(arena_clear) Arena arena = {0};
    char *rest = (char *)arena_bytes(&arena, text).data;
    *notes = (Notes){0};
    if (!rest || strncmp(rest, VERSION_1, strlen(VERSION_1)) != 0)
        return;
    notes->witness.offset = strtoll(rest + strlen(VERSION_1), &rest, 10);
    notes->witness.newest_ms = strtoll(rest, &rest, 10);
    for (int64_t offset = 0, attempts = 1; attempts > 0; add(notes, offset, attempts)) {
        if (__builtin_add_overflow(offset, strtoll(rest, &rest, 10), &offset) || offset < 0)
            return;
        attempts = strtoll(rest, &rest, 10);
    }
}
