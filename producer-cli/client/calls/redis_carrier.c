/* Messages through Redis: one connection sends, and another waits for replies. */
#include "common/base/pool.h"
#include "common/redis/async.h"
#include "common/redis/board.h"
#include "producer-cli/client/calls/carrier.h"

enum { RETRY_US = 200000 };

extern const char dial_script[];

typedef struct RedisCarrier {
    Carrier *carrier;
    Arena arena;
    RandomId name;
    const char *prefix, *replies_key, *script;
    RedisAsync *sending;
    Error failure; /* Why there is none. */
    Redis *listening;
    Pool *pool;
    size_t waiting; /* Messages that want an answer. */
    bool is_listening;
    json_t *heard; /* The pool's, while it listens. */
} RedisCarrier;

static void wait_for_message(void *own) {
    RedisCarrier *self = own;
    AUTO(freeReplyObject) redisReply *reply = NULL;
    if (redis_command(self->listening, &reply, &(Error){0}, "BLPOP %s 1", self->replies_key) < 0)
        usleep(RETRY_US);
    else if (reply->type == REDIS_REPLY_ARRAY && reply->elements == 2)
        self->heard =
            json_loadb(reply->element[1]->str, reply->element[1]->len, JSON_ALLOW_NUL, NULL);
}

static void on_heard(void *own) {
    RedisCarrier *self = own;
    json_auto_t *message = TAKE(self->heard);
    if (message)
        self->carrier->hear(self->carrier->context, message);
    if ((self->is_listening = self->waiting > 0))
        pool_submit(self->pool, wait_for_message, on_heard, self);
}

/* With no key, it is about every message. */
static void tell_trouble(const RedisCarrier *self, const Error *error) {
    json_auto_t *message = json_pack("{ss?}", "trouble", error ? error->text : NULL);
    self->carrier->hear(self->carrier->context, message);
}

static void on_sent(void *own, UNUSED const RedisReplies *replies, const Error *error) {
    tell_trouble(own, error);
}

static const char *member(const json_t *message, const char *name) {
    return json_string_value(json_object_get(message, name)) ?: "";
}

static void send_message(void *own, json_t *message, void **line) {
    RedisCarrier *self = own;
    if (!self->sending) {
        tell_trouble(self, &self->failure);
        return;
    }
    self->waiting += !*line;
    *line = self;
    json_object_set_new(message, "reply_to", json_string(self->name.hex));
    AUTO(free) char *text = json_dumps(message, JSON_COMPACT);
    RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "EVALSHA %s 2 %sopen:%s %s %s %s %s %s %s", self->script,
                       self->prefix, member(message, "to"), self->replies_key, self->prefix, text,
                       member(message, "key"), member(message, "tenant"), member(message, "batch"));
    redis_async_send(self->sending, &pipeline, on_sent, self);
    if (!self->is_listening)
        on_heard(self);
}

static void release(void *own, UNUSED void *line) {
    ((RedisCarrier *)own)->waiting--;
}

static void close_carrier(void *own) {
    RedisCarrier *self = own;
    if (self->is_listening) { /* Or the wait would run its second. */
        RedisPipeline pipeline = {0};
        redis_pipeline_add(&pipeline, "RPUSH %s wake", self->replies_key);
        redis_pipeline_add(&pipeline, "EXPIRE %s 2", self->replies_key);
        redis_async_send(self->sending, &pipeline, NULL, NULL);
    }
    if (self->sending)
        redis_async_free(self->sending);
    pool_free(self->pool);
    if (self->listening)
        redis_free(self->listening);
    json_decref(self->heard);
    arena_clear(&self->arena);
    free(self);
}

void redis_carrier_open(Carrier *carrier) {
    const Settings *settings = carrier->settings;
    RedisCarrier *self = carrier->own = xcalloc(1, sizeof *self);
    *self = (RedisCarrier){carrier, .name = random_id(),
                           .pool = pool_new(carrier->loop, (PoolOptions){"replies", 1})};
    self->prefix = board_key(&self->arena, settings->topic_prefix, "", NULL);
    self->replies_key = board_key(&self->arena, settings->topic_prefix, "replies", self->name.hex);
    carrier->send = send_message;
    carrier->release = release;
    carrier->close = close_carrier;
    Redis *sending;
    if (redis_new(settings->redis, &self->listening, &self->failure) < 0 ||
        redis_new(settings->redis, &sending, &self->failure) < 0)
        return;
    self->script = redis_add_script(sending, dial_script);
    redis_async_new(carrier->loop, sending, &self->sending, &self->failure);
}
