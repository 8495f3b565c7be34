#include "common/kafka/fit.h"

#include <string.h>
#include <sys/param.h>

#include "common/avro/codec.h"
#include "common/base/text.h"

enum {
    FRAME_MAX_BYTES = 10,
    DIGEST_BYTES = 80,             /* What an input takes once it has moved. */
    OUTPUT_FLOOR_BYTES = 64 * KIB, /* A short form gives up its files before it has less. */
};

/* Jobs. */

static size_t job_size(const Job *job) {
    AUTO(buffer_clear) Buffer encoded = {0};
    job_encode(job, &encoded);
    return encoded.size + FRAME_MAX_BYTES;
}

int job_fit(Wire *wire, Producer *producer, Job *job, Error *error) {
    size_t size = job_size(job);
    if (size <= KAFKA_SMALL_BYTES)
        return 0;
    const Topics *topics = wire_topics(wire);
    const char *topic = job->lane == LANE_INTERACTIVE ? topics->interactive : topics->jobs;
    int limit = producer_value_limit(producer, topic, error);
    if (limit < 0 || size <= (size_t)limit)
        return MIN(limit, 0);

    JobInputs inputs = job_inputs_largest_first(job);
    size_t moving = 0;
    for (; size > (size_t)limit; size -= inputs.items[moving++]->bytes.size - DIGEST_BYTES)
        if (moving == inputs.count || inputs.items[moving]->bytes.size <= DIGEST_BYTES)
            return error_set(error, -EMSGSIZE,
                             "the job has %zu bytes even with its inputs in the blob store, and %s "
                             "takes %d; pass large code as a file, or split the cases among jobs",
                             size, topic, limit);
    for (size_t i = 0; i < moving; i++) {
        Blob blob;
        if (blob_store_put(wire_store(wire), inputs.items[i]->bytes, &blob, error) < 0)
            return error_wrap(error, -EMSGSIZE, "the job is over the %d bytes that %s takes", limit,
                              topic);
        *inputs.items[i] = (Content){.blob = arena_text(&job->arena, blob.digest)};
    }
    return 0;
}

/* Short forms, for readers that do not fetch the blob. The verdict is always kept. */

static size_t excess(const Result *result, size_t room) {
    AUTO(buffer_clear) Buffer encoded = {0};
    result_encode(result, &encoded);
    return encoded.size - MIN(encoded.size, room);
}

static void shorten_output(Result *result, size_t room, size_t floor) {
    size_t needed = excess(result, room), kept = result_output_bytes(result);
    if (needed)
        result_cut_output(result, MAX(floor, kept - MIN(kept, needed)));
}

/* The last files go first. */
static void shorten_files(Result *result, size_t room) {
    size_t needed = excess(result, room), saved = 0;
    for (size_t i = result->files.count; i-- > 0 && saved < needed;) {
        ResultFile *file = &result->files.items[i];
        if (file->data.size == 0)
            continue;
        saved += file->data.size;
        *LIST_ADD(&result->arena, &result->skipped_files) =
            (SkippedFile){file->path, "result_too_large"};
        memmove(file, file + 1, (--result->files.count - i) * sizeof *file);
    }
}

static void shorten(Result *result, size_t room, const char *digest) {
    result->cut_to_fit = true;
    result_add_note(result,
                    arena_printf(&result->arena,
                                 "This is a short form; the whole record is the blob %s.", digest));
    shorten_output(result, room, OUTPUT_FLOOR_BYTES);
    shorten_files(result, room);
    /* Each list goes whole, since a part of one would pass for all of it. */
    size_t *counts[] = {&result->skipped_files.count, &result->files.count,
                        &result->cases.count,         &result->tests.count,
                        &result->connections.count,   &result->labels.count};
    for (size_t i = 0; i < COUNT_OF(counts) && excess(result, room); i++)
        *counts[i] = 0;
    shorten_output(result, room, 0);
}

static int shorten_result(Wire *wire, const char *digest, size_t limit, Record *record,
                          Arena *arena, Error *error) {
    AUTO(result_free) Result *result = NULL;
    int r = wire_decode_result(wire, record->value, WIRE_WAIT, &result, error);
    if (r < 0)
        return r;
    result->overflow = digest;
    shorten(result, limit - MIN(limit, FRAME_MAX_BYTES), digest);
    return wire_encode_result(wire, result, arena, record, error);
}

static int shorten_audit(Wire *wire, const char *digest, size_t limit, Record *record, Arena *arena,
                         Error *error) {
    AUTO(audit_free) Audit *audit = NULL;
    int r = wire_decode_audit(wire, record->value, WIRE_WAIT, &audit, error);
    if (r < 0)
        return r;
    audit->overflow = digest;
    job_free(TAKE(audit->job));
    AUTO(buffer_clear) Buffer rest = {0};
    Result *result = TAKE(audit->result);
    audit_encode(audit, &rest);
    audit->result = result;
    shorten(result, limit - MIN(limit, rest.size + FRAME_MAX_BYTES), digest);
    return wire_encode_audit(wire, audit, arena, record, error);
}

int record_fit(Wire *wire, Producer *producer, Record *record, Arena *arena, Error *error) {
    if (record->value.size <= KAFKA_SMALL_BYTES)
        return 0;
    int limit = producer_value_limit(producer, record->topic, error);
    if (limit < 0)
        return limit;
    bool is_result = text_equal(record->type, "result");
    size_t room = is_result ? MIN((size_t)limit, RESULT_MAX_BYTES) : (size_t)limit;
    if (record->value.size <= room)
        return 0;

    Blob blob;
    if (blob_store_put(wire_store(wire), record->value, &blob, error) < 0)
        return error_wrap(error, -EMSGSIZE,
                          "it is over the %zu bytes that %s takes (see max.message.bytes)", room,
                          record->topic);
    Record shortened = *record;
    if ((is_result ? shorten_result : shorten_audit)(wire, blob.digest, room, &shortened, arena,
                                                     error) < 0)
        return -EMSGSIZE;
    record->value = shortened.value;
    return 0;
}
