#include "worker/run/episode/journal.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/model/shape.h"

/* An episode's result has no output, so its calls can have that room in the audit record. */
#define JOURNAL_MAX_BYTES ((size_t)(RESULT_MAX_BYTES - MIB))
#define JOURNAL_ROOMY_BYTES ((size_t)(3 * MIB))

enum { ENTRY_BYTES = 160, SMALL_DATA_BYTES = 128, TYPED_MAX_BYTES = 16 * 1024 };

static bool may_hold(const CallJournal *journal, size_t size) {
    return size <= SMALL_DATA_BYTES ||
           (size <= CALL_INLINE_MAX_BYTES && journal->bytes + size < JOURNAL_ROOMY_BYTES);
}

static int write_line(const CallJournal *journal, size_t index, Error *error) {
    AUTO(free) char *line = call_record_line(&journal->records->items[index], index);
    return mailbox_record(journal->mailbox, line, error);
}

/* If the earlier lines have been lost, all are written again. */
static int write_out(CallJournal *journal, size_t index, Error *error) {
    int r = write_line(journal, index, error);
    if ((r > 0 && index > 0) || (r >= 0 && journal->has_gap))
        for (size_t i = 0; r >= 0 && i < journal->records->count; i++)
            r = write_line(journal, i, error);
    journal->has_gap = r < 0;
    return r;
}

int journal_begin(CallJournal *journal, const EpisodeCall *call, Error *error) {
    EpisodeCall kept = *call;
    Blob blob;
    if (!may_hold(journal, call->data.bytes.size)) {
        if (blob_store_put(journal->store, call->data.bytes, &blob, error) < 0)
            return -EIO;
        kept.data = (Content){.blob = blob.digest};
    }
    AUTO(free) char *line = call_record_line(&(CallRecord){kept}, 0);
    size_t size = strlen(line) + ENTRY_BYTES, index = journal->records->count;
    if (journal->bytes + size > JOURNAL_MAX_BYTES)
        return error_set(error, -ENOSPC,
                         "The episode's audit record is full after %zu calls, and no call runs "
                         "unrecorded",
                         index);
    CallRecord *record = LIST_ADD(journal->arena, journal->records);
    *record = (CallRecord){kept, some_long(clock_epoch_ms())};
    if (write_out(journal, index, error) < 0) {
        journal->records->count--;
        return -EAGAIN;
    }
    record->call = (EpisodeCall){0};
    shape_copy(&call_shape, &record->call, &kept, journal->arena);
    journal->bytes += size;
    return (int)index;
}

void journal_note_input(CallJournal *journal, size_t index, int fd, size_t size) {
    char typed[TYPED_MAX_BYTES];
    if (size > sizeof typed || pread(fd, typed, size, 0) != (ssize_t)size)
        return;
    Content *data = &journal->records->items[index].call.data, before = *data;
    *data = (Content){{typed, size}};
    write_out(journal, index, &(Error){0});
    *data = before;
}

void journal_add_input(CallJournal *journal, size_t index, int fd, size_t size) {
    EpisodeCall *call = &journal->records->items[index].call;
    AUTO(buffer_clear) Buffer data = {0};
    Blob blob;
    Error error;
    if (may_hold(journal, size) && lseek(fd, 0, SEEK_SET) == 0 && fd_read_all(fd, size, &data) == 0)
        call->data.bytes = arena_bytes(journal->arena, buffer_bytes(&data));
    else if (blob_store_put_file(journal->store, fd, &blob, &error) == 0)
        call->data.blob = arena_text(journal->arena, blob.digest);
    else
        log_warning("a call's stdin is missing from its audit record: %s", error.text);
    journal->bytes += data.size;
}

static Bytes excerpt(CallJournal *journal, Bytes text, Bytes more) {
    size_t half = journal->bytes < JOURNAL_ROOMY_BYTES ? CALL_EXCERPT_BYTES / 2 : 0;
    if (half == 0 || text.size + more.size == 0)
        return (Bytes){0};
    AUTO(buffer_clear) Buffer kept = {0};
    const Bytes parts[] = {text, more};
    for (const Bytes *part = parts; part < parts + COUNT_OF(parts); part++) {
        bool is_cut = part->size > 2 * half;
        utf8_append_lossy(&kept, (Bytes){part->data, is_cut ? half : part->size});
        if (is_cut) {
            buffer_printf(&kept, "\n[... %zu bytes omitted ...]\n", part->size - 2 * half);
            utf8_append_lossy(&kept, (Bytes){part->data + part->size - half, half});
        }
    }
    journal->bytes += kept.size;
    return arena_bytes(journal->arena, buffer_bytes(&kept));
}

void journal_end(CallJournal *journal, size_t index, const RunResult *run, Bytes value,
                 const char *output_sha256) {
    CallRecord *record = &journal->records->items[index];
    record->status = status_name(run->status);
    record->reason = arena_text(journal->arena, run->reason);
    record->exit_code = run->exit_code;
    record->signal = run->signal;
    record->wall_ms = some_long(run->wall_ms);
    record->out = excerpt(journal, run->out.kept, value);
    record->err = excerpt(journal, run->err.kept, (Bytes){0});
    record->output_sha256 = arena_text(journal->arena, output_sha256);
    write_out(journal, index, &(Error){0});
}
