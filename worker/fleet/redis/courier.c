#include "worker/fleet/redis/courier.h"

#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/pool.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/redis/board.h"
#include "common/redis/redis.h"

#define DAY_MS (24LL * 3600 * 1000)

enum {
    ALIVE_MS = 8000, /* With a caller's own patience, a dead worker is known within 15 s. */
    BEAT_MS = 1000,
    RETRY_US = 200000,
    RECALL_TRIES = 50,
    REPLIES_LIFE_MS = 30000,
    REPLIES_MAX = 4096, /* For a caller that has stopped reading. */
    STREAM_FAREWELL_MS = 60000,
};

/* KEYS: open, a journal to clear. ARGV: "P alive:", the token, tenant, batch, the key's life. */
static const char claim_script[] =
    "local at = redis.call('HGET', KEYS[1], 'at')\n"
    "if at and at ~= ARGV[2] and redis.call('EXISTS', ARGV[1] .. at) == 1 then return 0 end\n"
    "redis.call('HSET', KEYS[1], 'at', ARGV[2], 'tenant', ARGV[3], 'batch', ARGV[4])\n"
    "redis.call('PEXPIRE', KEYS[1], ARGV[5])\n"
    "if KEYS[2] then redis.call('DEL', KEYS[2]) end\n"
    "return 1\n";

struct Courier {
    const Settings *settings;
    Switchboard *switchboard;
    Pool *pool;
    Arena arena;
    RandomId token;
    const char *alive_prefix, *alive_key, *inbox_key, *script;
    int64_t keep_ms;
    Redis *listening; /* The thread's. */
    pthread_t thread;
    atomic_bool stopping;

    pthread_mutex_t lock; /* Guards the rest. */
    Redis *redis;
    json_t *open; /* From each address to [tenant, batch]. */
    bool has_thread;
};

static const char *key_of(const Courier *courier, Arena *arena, const char *kind,
                          const char *name) {
    return board_key(arena, courier->settings->topic_prefix, kind, name);
}

static const char *journal_key(const Courier *courier, Arena *arena, const char *batch,
                               const char *id) {
    return board_job_key(arena, courier->settings->topic_prefix, "calls", batch, id);
}

/* With the lock held. Empties the pipeline, and returns its first reply as a number. */
static int64_t send_all(Courier *courier, RedisPipeline *pipeline, Error *error) {
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    int r = redis_exchange(courier->redis, pipeline, &replies, error);
    redis_pipeline_clear(pipeline);
    for (size_t i = 0; r >= 0 && i < replies.count; i++)
        r = redis_reply_check(courier->redis, replies.items[i], error);
    return r < 0 ? -EIO : replies.items[0]->integer;
}

static int64_t lock_and_send(Courier *courier, RedisPipeline *pipeline, Error *error) {
    pthread_mutex_lock(&courier->lock);
    int64_t r = send_all(courier, pipeline, error);
    pthread_mutex_unlock(&courier->lock);
    return r;
}

static void add_beat(const Courier *courier, RedisPipeline *pipeline) {
    redis_pipeline_add(pipeline, "SET %s 1 PX %d", courier->alive_key, ALIVE_MS);
}

/* Redis has lost its data, or has not heard from us for too long. */
static bool announce_again(Courier *courier) {
    AUTO(arena_clear) Arena arena = {0};
    RedisPipeline pipeline = {0};
    const char *address;
    json_t *names;
    pthread_mutex_lock(&courier->lock);
    json_object_foreach (courier->open, address, names)
        redis_pipeline_add(&pipeline, "EVALSHA %s 1 %s %s %s %s %s %lld", courier->script,
                           key_of(courier, &arena, "open", address), courier->alive_prefix,
                           courier->token.hex, json_string_value(json_array_get(names, 0)),
                           json_string_value(json_array_get(names, 1)),
                           (long long)courier->keep_ms);
    add_beat(courier, &pipeline);
    bool is_done = send_all(courier, &pipeline, &(Error){0}) >= 0;
    pthread_mutex_unlock(&courier->lock);
    return is_done;
}

static bool beat(Courier *courier) {
    AUTO(freeReplyObject) redisReply *reply = NULL;
    return redis_command(courier->listening, &reply, &(Error){0}, "PEXPIRE %s %d",
                         courier->alive_key, ALIVE_MS) >= 0 &&
           (reply->integer || announce_again(courier));
}

static void *listen_for_messages(void *context) {
    Courier *courier = context;
    for (int64_t beat_ms = 0; !courier->stopping;) {
        if (clock_steady_ms() - beat_ms >= BEAT_MS / 2 && beat(courier))
            beat_ms = clock_steady_ms();
        AUTO(freeReplyObject) redisReply *reply = NULL;
        if (redis_command(courier->listening, &reply, &(Error){0}, "BLPOP %s %d",
                          courier->inbox_key, BEAT_MS / 1000) < 0)
            usleep(RETRY_US);
        else if (reply->type == REDIS_REPLY_ARRAY && reply->elements == 2)
            switchboard_post(courier->switchboard,
                             (Bytes){reply->element[1]->str, reply->element[1]->len}, NULL);
    }
    return NULL;
}

static int claim(Courier *courier, const Job *job, const char *address, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    RedisPipeline pipeline = {0};
    const char *tenant = job->tenant ?: "", *batch = job->batch ?: "";
    redis_pipeline_add(&pipeline, "EVALSHA %s 2 %s %s %s %s %s %s %lld", courier->script,
                       key_of(courier, &arena, "open", address),
                       journal_key(courier, &arena, job->batch, job->id), courier->alive_prefix,
                       courier->token.hex, tenant, batch, (long long)courier->keep_ms);
    if (json_object_size(courier->open) == 0) /* Otherwise the thread must see it missing. */
        add_beat(courier, &pipeline);
    int64_t r = send_all(courier, &pipeline, error);
    if (r > 0)
        json_object_set_new(courier->open, address, json_pack("[ss]", tenant, batch));
    return r > 0 ? 0 : r == 0 ? -EEXIST : (int)r;
}

static int port_open(void *context, const Job *job, const char *address, Error *error) {
    Courier *courier = context;
    pthread_mutex_lock(&courier->lock);
    int r = courier->has_thread || courier->stopping
                ? 0
                : thread_start(&courier->thread, "calls", listen_for_messages, courier, error);
    courier->has_thread |= r == 0 && !courier->stopping;
    if (r == 0)
        r = claim(courier, job, address, error);
    pthread_mutex_unlock(&courier->lock);
    return r;
}

static int port_record(void *context, const Job *job, const char *line, Error *error) {
    Courier *courier = context;
    AUTO(arena_clear) Arena arena = {0};
    RedisPipeline pipeline = {0};
    const char *key = journal_key(courier, &arena, job->batch, job->id);
    redis_pipeline_add(&pipeline, "RPUSH %s %s", key, line);
    redis_pipeline_add(&pipeline, "PEXPIRE %s %lld", key, (long long)courier->keep_ms);
    int64_t r = lock_and_send(courier, &pipeline, error);
    return r < 0 ? (int)r : r == 1;
}

static void port_send(void *context, const char *reply_to, Bytes message) {
    AUTO(arena_clear) Arena arena = {0};
    RedisPipeline pipeline = {0};
    const char *key = key_of(context, &arena, "replies", reply_to);
    redis_pipeline_add(&pipeline, "RPUSH %s %b", key, message.data, message.size);
    redis_pipeline_add(&pipeline, "LTRIM %s %d -1", key, -REPLIES_MAX);
    redis_pipeline_add(&pipeline, "PEXPIRE %s %d", key, REPLIES_LIFE_MS);
    lock_and_send(context, &pipeline, &(Error){0});
}

static void port_close(void *context, const Job *job, const char *address, const char *farewell) {
    Courier *courier = context;
    AUTO(arena_clear) Arena arena = {0};
    RedisPipeline pipeline = {0};
    const char *key = key_of(courier, &arena, "open", address);
    redis_pipeline_add(&pipeline, "HSET %s at %s", key, farewell);
    redis_pipeline_add(&pipeline, "PEXPIRE %s %lld", key,
                       job->episode ? DAY_MS : STREAM_FAREWELL_MS);
    pthread_mutex_lock(&courier->lock);
    json_object_del(courier->open, address);
    send_all(courier, &pipeline, &(Error){0});
    pthread_mutex_unlock(&courier->lock);
}

int courier_new(const Settings *settings, struct event_base *loop, Switchboard *switchboard,
                Courier **out, Error *error) {
    AUTO(redis_free) Redis *redis = NULL;
    AUTO(redis_free) Redis *listening = NULL;
    int r = redis_new(settings->redis, &redis, error);
    if (r < 0 || (r = redis_new(settings->redis, &listening, error)) < 0)
        return r;
    Courier *courier = *out = xcalloc(1, sizeof *courier);
    *courier = (Courier){settings,
                         switchboard,
                         pool_new(loop, (PoolOptions){"journals", 1}),
                         .token = random_id(),
                         .script = redis_add_script(redis, claim_script),
                         .keep_ms = settings->max_total_timeout_ms + DAY_MS,
                         .open = json_object()};
    courier->redis = TAKE(redis);
    courier->listening = TAKE(listening);
    courier->alive_prefix = key_of(courier, &courier->arena, "alive", "");
    courier->alive_key = key_of(courier, &courier->arena, "alive", courier->token.hex);
    courier->inbox_key = key_of(courier, &courier->arena, "inbox", courier->token.hex);
    pthread_mutex_init(&courier->lock, NULL);
    switchboard_connect(switchboard,
                        (SwitchboardPorts){courier, port_open, port_record, port_send, port_close});
    return 0;
}

void courier_stop(Courier *courier) {
    pthread_mutex_lock(&courier->lock);
    courier->stopping = true;
    pthread_mutex_unlock(&courier->lock);
    pool_free(courier->pool);
    if (!courier->has_thread)
        return;
    RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "RPUSH %s wake", courier->inbox_key);
    lock_and_send(courier, &pipeline, &(Error){0});
    pthread_join(courier->thread, NULL);
    redis_pipeline_add(&pipeline, "DEL %s %s", courier->alive_key, courier->inbox_key);
    lock_and_send(courier, &pipeline, &(Error){0});
}

void courier_free(Courier *courier) {
    redis_free(courier->redis);
    redis_free(courier->listening);
    json_decref(courier->open);
    arena_clear(&courier->arena);
    free(courier);
}

typedef struct JournalErrand {
    Courier *courier;
    CourierRecalled *done; /* NULL for one that deletes. */
    void *context;
    Arena arena;
    const char *key;
    CallRecords calls;
} JournalErrand;

static void run_errand(void *context) {
    JournalErrand *errand = context;
    Courier *courier = errand->courier;
    AUTO(freeReplyObject) redisReply *reply = NULL;
    Error error;
    for (int tries = 1; !courier->stopping; tries++) {
        pthread_mutex_lock(&courier->lock);
        int r = redis_command(courier->redis, &reply, &error,
                              errand->done ? "LRANGE %s 0 -1" : "DEL %s", errand->key);
        pthread_mutex_unlock(&courier->lock);
        if (r >= 0 || !errand->done)
            break;
        if (tries == RECALL_TRIES) {
            log_warning("a lost episode's calls are missing from its audit record: %s", error.text);
            break;
        }
        usleep(RETRY_US);
    }
    for (size_t i = 0; reply && i < reply->elements; i++)
        call_records_take_line(&errand->calls,
                               (Bytes){reply->element[i]->str, reply->element[i]->len},
                               &errand->arena);
}

static void end_errand(void *context) {
    JournalErrand *errand = context;
    if (errand->done)
        errand->done(errand->context, errand->calls);
    arena_clear(&errand->arena);
    free(errand);
}

static void send_errand(JournalErrand wanted, const char *batch, const char *id) {
    JournalErrand *errand = xcalloc(1, sizeof *errand);
    *errand = wanted;
    errand->key = journal_key(errand->courier, &errand->arena, batch, id);
    pool_submit(errand->courier->pool, run_errand, end_errand, errand);
}

void courier_recall(Courier *courier, const Job *job, CourierRecalled *done, void *context) {
    send_errand((JournalErrand){courier, done, context}, job->batch, job->id);
}

void courier_forget(Courier *courier, const char *batch, const char *id) {
    send_errand((JournalErrand){courier}, batch, id);
}
