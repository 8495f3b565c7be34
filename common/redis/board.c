#include "common/redis/board.h"

#include <string.h>

#include "common/base/digest.h"
#include "common/redis/redis.h"

/* KEYS: the cancellation, the stamp. ARGV: a new stamp, their life, the time, places and ends. */
static const char cancel_script[] =
    "local function raise(field, value)\n"
    "  local old = redis.call('HGET', KEYS[1], field) or '0'\n"
    "  if tonumber(value) <= tonumber(old) then return old end\n"
    "  redis.call('HSET', KEYS[1], field, value)\n"
    "  return value\n"
    "end\n"
    "for i = 4, #ARGV, 2 do\n"
    "  local last = raise(ARGV[i], ARGV[i + 1])\n"
    "  if last ~= '0' then raise(ARGV[i] .. '@' .. last, ARGV[3]) end\n"
    "end\n"
    "redis.call('PEXPIRE', KEYS[1], ARGV[2])\n"
    "return redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])\n";

const char *board_key(Arena *arena, const char *prefix, const char *kind, const char *name) {
    return arena_printf(arena, "%s:v1:%s%s%s", prefix, kind, name ? ":" : "", name ? name : "");
}

const char *board_job_name(Arena *arena, const char *batch, const char *id) {
    batch = batch ? batch : "";
    return arena_printf(arena, "%zu:%s:%s", strlen(batch), batch, id);
}

const char *board_job_key(Arena *arena, const char *prefix, const char *kind, const char *batch,
                          const char *id) {
    return board_key(arena, prefix, kind, board_job_name(arena, batch, id));
}

const char *board_position_text(Arena *arena, Source position) {
    return arena_printf(arena, "%s:%lld:%lld", position.topic, (long long)position.partition,
                        (long long)position.offset);
}

bool board_position_parse(Bytes text, Arena *arena, Source *position) {
    char *topic = (char *)arena_bytes(arena, text).data;
    int64_t numbers[2];
    for (int i = 1; i >= 0; i--) {
        char *colon = strrchr(topic, ':');
        if (!colon || integer_parse(colon + 1, &numbers[i], NULL) < 0 || numbers[i] < 0)
            return false;
        *colon = '\0';
    }
    *position = (Source){topic, numbers[0], numbers[1]};
    return true;
}

int board_cancel(Redis *redis, const char *prefix, const char *batch, const char *id,
                 const Source *ends, size_t end_count, int64_t before_ms, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    RandomId stamp = random_id();
    const char *key = id ? board_job_key(&arena, prefix, "cancel-job", batch, id)
                         : board_key(&arena, prefix, "cancel-batch", batch ? batch : "");
    const char *head[] = {
        "EVAL",
        cancel_script,
        "2",
        key,
        board_key(&arena, prefix, "cancel-stamp", NULL),
        stamp.hex,
        arena_printf(&arena, "%lld", BOARD_CANCEL_MEMORY_MS),
        arena_printf(&arena, "%lld", (long long)before_ms),
    };
    LIST(Bytes) words = {0};
    for (size_t i = 0; i < COUNT_OF(head); i++)
        *LIST_ADD(&arena, &words) = bytes_of(head[i]);
    for (const Source *end = ends; end < ends + end_count; end++) {
        *LIST_ADD(&arena, &words) =
            bytes_of(arena_printf(&arena, "%s:%lld", end->topic, (long long)end->partition));
        *LIST_ADD(&arena, &words) = bytes_of(arena_printf(&arena, "%lld", (long long)end->offset));
    }

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    redis_pipeline_add_words(&pipeline, words.items, words.count);
    int r = redis_exchange(redis, &pipeline, &replies, error);
    return r < 0 ? r : redis_reply_check(redis, replies.items[0], error);
}

int board_find_audit(Redis *redis, const char *prefix, const char *batch, const char *id,
                     Arena *arena, Source *position, Error *error) {
    const char *key = batch ? board_job_key(arena, prefix, "audit", batch, id)
                            : board_key(arena, prefix, "latest", id);
    AUTO(freeReplyObject) redisReply *reply = NULL;
    int r = redis_command(redis, &reply, error, "GET %s", key);
    if (r < 0)
        return r;
    return reply->type == REDIS_REPLY_STRING &&
           board_position_parse((Bytes){reply->str, reply->len}, arena, position);
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(redisReply *const *)a)->str, (*(redisReply *const *)b)->str);
}

int board_list_workers(Redis *redis, const char *prefix, json_t **workers, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(freeReplyObject) redisReply *names = NULL;
    int r = redis_command(redis, &names, error, "ZRANGE %s 0 -1",
                          board_key(&arena, prefix, "workers", NULL));
    if (r < 0)
        return r;
    if (names->elements)
        qsort((void *)names->element, names->elements, sizeof(redisReply *), compare_names);

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    AUTO(redis_replies_clear) RedisReplies reports = {0};
    for (size_t i = 0; i < names->elements; i++)
        redis_pipeline_add(&pipeline, "GET %s",
                           board_key(&arena, prefix, "worker", names->element[i]->str));
    r = pipeline.count ? redis_exchange(redis, &pipeline, &reports, error) : 0;
    if (r < 0)
        return r;

    *workers = json_array();
    for (size_t i = 0; i < reports.count; i++) {
        const redisReply *text = reports.items[i];
        if (text->type == REDIS_REPLY_STRING) /* Else it has expired. */
            json_array_append_new(*workers, json_loadb(text->str, text->len, 0, NULL));
    }
    return 0;
}
