#include "worker/fleet/redis/restore.h"

#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/kafka/cancellation.h"
#include "common/kafka/reader.h"
#include "common/redis/board.h"
#include "common/redis/redis.h"

enum { RESTORE_MAX_MS = 3600000 };

static int copy_record(Redis *redis, const char *prefix, Bytes value, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    Cancellations all = cancellations_parse(value, &arena);
    int r = 0;
    for (const Cancellation *one = all.items; r >= 0 && one && one < all.items + all.count; one++)
        r = board_cancel(redis, prefix, one->batch, one->id, one->ends.items, one->ends.count,
                         one->before_ms, error);
    return r;
}

static int copy_all(const Settings *settings, Redis *redis, Error *error) {
    AUTO(reader_free) Reader *reader = NULL;
    Topics topics;
    int64_t oldest_ms = clock_epoch_ms() - BOARD_CANCEL_MEMORY_MS;
    int r = topics_init(&topics, settings, error);
    if (r >= 0)
        r = reader_new(settings, &reader, error);
    if (r >= 0)
        r = reader_start(reader, topics.batches, (Offsets){0}, error);
    for (const rd_kafka_message_t *message = NULL;
         r >= 0 && (r = reader_scan(reader, &message, error)) > 0;)
        if (message_header_is(message, HEADER_TYPE, CANCELLATION_TYPE) &&
            rd_kafka_message_timestamp(message, NULL) > oldest_ms)
            r = copy_record(redis, settings->topic_prefix, message_value(message), error);
    return r;
}

int cancellations_restore(const Settings *settings, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(redis_free) Redis *redis = NULL;
    const char *done = board_key(&arena, settings->topic_prefix, "restored", NULL);
    const char *begun = board_key(&arena, settings->topic_prefix, "restoring", random_id().hex);
    int r = redis_new(settings->redis, &redis, error);
    if (r >= 0)
        r = redis_command(redis, NULL, error, "SET %s 1 PX %d", begun, RESTORE_MAX_MS);
    if (r < 0)
        return r;
    r = copy_all(settings, redis, error);
    /* After a failure, this only clears the key away. */
    int renewed = redis_command(redis, NULL, r < 0 ? NULL : error, "PEXPIRE %s %d", begun,
                                r < 0 ? 1 : RESTORED_LIFE_MS);
    if (r < 0 || renewed < 0)
        return r < 0 ? r : renewed;
    /* This fails if Redis was wiped again meanwhile. */
    return redis_command(redis, NULL, error, "RENAME %s %s", begun, done);
}
