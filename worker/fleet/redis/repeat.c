#include "worker/fleet/redis/repeat.h"

#include <string.h>

#include "common/base/pool.h"
#include "common/base/text.h"
#include "common/kafka/reader.h"
#include "common/redis/board.h"

enum { HASH_BYTES = sizeof(Sha256) - 1, INLINE_MAX_BYTES = 2048, OUTAGE_PAUSE_US = 200000 };

struct Repeats {
    const Settings *settings;
    Wire *wire;
    Pool *pool;
    size_t lookup_count;
    /* The thread's. It would go on fetching, so it lasts only while it is needed. */
    Reader *reader;
};

typedef struct Lookup {
    Repeats *repeats;
    Work *work;
    RepeatAnswered *answered;
    void *context;
    Result *first;
    Error error;
} Lookup;

Repeats *repeats_new(struct event_base *loop, const Settings *settings, Wire *wire) {
    Repeats *repeats = xcalloc(1, sizeof *repeats);
    *repeats = (Repeats){settings, wire, pool_new(loop, (PoolOptions){"repeats", 1})};
    return repeats;
}

static void drop_reader(void *context) {
    Repeats *repeats = context;
    if (repeats->reader)
        reader_free(TAKE(repeats->reader));
}

void repeats_free(Repeats *repeats) {
    pool_free(repeats->pool);
    drop_reader(repeats);
    free(repeats);
}

Bytes repeat_verdict_of(const Work *work, Arena *arena) {
    Bytes value = work->result.value;
    Position at = work->result_position;
    bool small = value.size <= INLINE_MAX_BYTES;
    /* With no position, the result that counts may be another worker's. */
    if (!status_is_verdict(work->status) || work->duplicate || at.offset < 0)
        return bytes_of("");
    if (!small)
        value = bytes_of(
            board_position_text(arena, (Source){work->result.topic, at.partition, at.offset}));
    AUTO(buffer_clear) Buffer verdict = {0};
    buffer_printf(&verdict, "%s%c", work->content.hex, small ? 'R' : '@');
    buffer_append(&verdict, value.data, value.size);
    return arena_bytes(arena, buffer_bytes(&verdict));
}

/* The record lives until the reader is next used. -EAGAIN while Kafka is away. */
static int fetch(Repeats *repeats, Bytes position, Bytes *record, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    Source at;
    if (!board_position_parse(position, &arena, &at))
        return error_set(error, -EBADMSG, "its position is damaged");
    int r = repeats->reader ? 0 : reader_new(repeats->settings, &repeats->reader, error);
    if (r >= 0)
        r = reader_start_partition(repeats->reader, at.topic, (int32_t)at.partition, at.offset,
                                   error);
    const rd_kafka_message_t *message = NULL;
    bool outage = r < 0 && r != -ENOENT && r != -EACCES;
    if (r >= 0)
        r = reader_next(repeats->reader, KAFKA_TIMEOUT_MS, &message, error);
    if (outage || r == -ENOTRECOVERABLE) {
        drop_reader(repeats);
        return -EAGAIN;
    }
    if (r < 0)
        return r;
    if (r == 0) {
        /* A transaction that is still open hides what follows it, so only the end is proof. */
        int64_t low, high;
        if (rd_kafka_get_watermark_offsets(reader_client(repeats->reader), at.topic,
                                           (int32_t)at.partition, &low, &high) ||
            high < 0 || (low <= at.offset && at.offset < high))
            return -EAGAIN;
    }
    if (r == 0 || message->offset != at.offset)
        return error_set(error, -ENOENT, "it is no longer in %s", at.topic);
    *record = message_value(message);
    return 0;
}

static int read_first(Lookup *lookup) {
    Bytes verdict = buffer_bytes(&lookup->work->verdict);
    Bytes record = {verdict.data + HASH_BYTES + 1, verdict.size - HASH_BYTES - 1};
    int r = verdict.data[HASH_BYTES] == '@'
                ? fetch(lookup->repeats, record, &record, &lookup->error)
                : 0;
    return r < 0 ? r
                 : wire_decode_result(lookup->repeats->wire, record, WIRE_WAIT, &lookup->first,
                                      &lookup->error);
}

static void look_up(void *context) {
    Lookup *lookup = context;
    while (read_first(lookup) == -EAGAIN && !pool_is_closing(lookup->repeats->pool))
        usleep(OUTAGE_PAUSE_US);
}

static void on_looked_up(void *context) {
    Lookup *lookup = context;
    Work *work = lookup->work;
    Result *result = lookup->first;
    if (--lookup->repeats->lookup_count == 0)
        pool_submit(lookup->repeats->pool, drop_reader, NULL, lookup->repeats);
    if (result && !text_equal(result->id, work->id)) {
        result_free(TAKE(result));
        error_set(&lookup->error, 0, "another record has taken its place");
    }
    if (result) {
        result->duplicate = true;
        result->labels = work->attempts.job->labels;
    } else {
        result = result_new(work->attempts.job);
        result_set(result, STATUS_ERROR, "first_result_lost",
                   "This job has run before, but its result cannot be read (%s); give it a new id.",
                   lookup->error.text);
    }
    lookup->answered(lookup->context, work, result);
}

void repeats_answer(Repeats *repeats, Work *work, RepeatAnswered *answered, void *context) {
    if (work->verdict.size > HASH_BYTES &&
        memcmp(work->verdict.data, work->content.hex, HASH_BYTES) == 0) {
        Lookup *lookup = arena_alloc(&work->arena, 1, sizeof *lookup);
        *lookup = (Lookup){repeats, work, answered, context};
        repeats->lookup_count++;
        pool_submit(repeats->pool, look_up, on_looked_up, lookup);
        return;
    }
    Result *result = result_new(work->attempts.job);
    result_set(result, STATUS_REJECTED, "id_conflict",
               "A different job with this id and batch already has a result; give this one a new "
               "id or batch.");
    answered(context, work, result);
}
