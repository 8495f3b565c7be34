#include "common/redis/redis.h"

#include <assert.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>

#include "common/base/text.h"
#include "common/redis/link.h"

enum { READ_BYTES = 64 << 10, SENTINEL_TIMEOUT_MS = 1000 };

typedef struct Script {
    const char *source;
    char sha1[2 * SHA_DIGEST_LENGTH + 1];
} Script;

struct Redis {
    Arena arena;
    RedisUrl url;
    RedisLink link;
    size_t sentinel; /* The one to ask first. */
    redisReader *parser;
    Script scripts[REDIS_SCRIPTS_MAX];
    size_t script_count;
    char input[READ_BYTES];
};

int redis_new(const char *url, Redis **redis, Error *error) {
    AUTO(redis_free) Redis *made = xcalloc(1, sizeof *made);
    made->link.fd = -1;
    int r = redis_url_parse(url, &made->arena, &made->url, error);
    if (r == 0)
        r = redis_link_init(&made->link, &made->url, error);
    if (r == 0)
        *redis = TAKE(made);
    return r;
}

static void disconnect(Redis *redis) {
    redis_link_close(&redis->link);
    if (redis->parser)
        redisReaderFree(TAKE(redis->parser));
}

void redis_free(Redis *redis) {
    if (!redis)
        return;
    disconnect(redis);
    redis_link_clear(&redis->link);
    arena_clear(&redis->arena);
    free(redis);
}

const char *redis_name(const Redis *redis) {
    return redis->url.name;
}

const char *redis_add_script(Redis *redis, const char *source) {
    for (size_t i = 0; i < redis->script_count; i++) {
        if (text_equal(redis->scripts[i].source, source))
            return redis->scripts[i].sha1;
    }
    assert(redis->script_count < REDIS_SCRIPTS_MAX);
    Script *script = &redis->scripts[redis->script_count++];
    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA1((const unsigned char *)source, strlen(source), digest);
    hex_encode(script->sha1, digest, sizeof digest);
    script->source = source;
    disconnect(redis);
    return script->sha1;
}

static void pipeline_add_list(RedisPipeline *pipeline, const char *format, va_list arguments) {
    char *command = NULL;
    int size = redisvFormatCommand(&command, format, arguments);
    if (size < 0)
        abort(); /* Out of memory, or a format that hiredis does not know. */
    buffer_append(&pipeline->text, command, size);
    pipeline->count++;
    redisFreeCommand(command);
}

void redis_pipeline_add(RedisPipeline *pipeline, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pipeline_add_list(pipeline, format, arguments);
    va_end(arguments);
}

void redis_pipeline_add_words(RedisPipeline *pipeline, const Bytes *words, size_t count) {
    buffer_printf(&pipeline->text, "*%zu\r\n", count);
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&pipeline->text, "$%zu\r\n", words[i].size);
        if (words[i].size > 0)
            buffer_append(&pipeline->text, words[i].data, words[i].size);
        buffer_append(&pipeline->text, "\r\n", 2);
    }
    pipeline->count++;
}

void redis_pipeline_clear(RedisPipeline *pipeline) {
    buffer_clear(&pipeline->text);
    pipeline->count = 0;
}

void redis_replies_clear(RedisReplies *replies) {
    for (size_t i = 0; i < replies->count; i++)
        freeReplyObject(replies->items[i]);
    free(replies->items);
    *replies = (RedisReplies){0};
}

static int read_reply(Redis *redis, redisReply **reply, Error *error) {
    while (redisReaderGetReply(redis->parser, (void **)reply) == REDIS_OK) {
        if (*reply)
            return 0;
        int size = redis_link_read(&redis->link, redis->input, sizeof redis->input, error);
        if (size < 0)
            return size;
        redisReaderFeed(redis->parser, redis->input, size);
    }
    return error_set(error, -EPROTO, "what answers there is not Redis, or needs rediss://");
}

static int round_trip(Redis *redis, const RedisPipeline *pipeline, RedisReplies *replies,
                      Error *error) {
    RedisReplies read = {.items = xcalloc(pipeline->count + 1, sizeof(redisReply *))};
    int r = redis_link_write(&redis->link, buffer_bytes(&pipeline->text), error);
    while (r == 0 && read.count < pipeline->count) {
        r = read_reply(redis, &read.items[read.count], error);
        read.count += r == 0;
    }
    if (r < 0) {
        redis_replies_clear(&read);
        disconnect(redis);
        return r;
    }
    *replies = read;
    return 0;
}

static bool is_error(const redisReply *reply, const char *code) {
    return reply->type == REDIS_REPLY_ERROR && text_starts_with(reply->str, code);
}

/* Alone in its round trip, so that nothing runs as the default user after a refusal. */
static int log_in(Redis *redis, const RedisUrl *url, Error *error) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    if (url->user)
        redis_pipeline_add(&pipeline, "AUTH %s %s", url->user, url->password ? url->password : "");
    else if (url->password)
        redis_pipeline_add(&pipeline, "AUTH %s", url->password);
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    int r = round_trip(redis, &pipeline, &replies, error);
    /* The server's words stay out: one that does not know AUTH repeats its arguments. */
    if (r == 0 && replies.count > 0 && is_error(replies.items[0], ""))
        return error_set(error, -EACCES, "it refused the user name or password");
    return r;
}

static int prepare(Redis *redis, Error *error) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "PING");
    if (redis->url.database != 0)
        redis_pipeline_add(&pipeline, "SELECT %d", redis->url.database);
    for (size_t i = 0; i < redis->script_count; i++)
        redis_pipeline_add(&pipeline, "SCRIPT LOAD %s", redis->scripts[i].source);
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    int r = round_trip(redis, &pipeline, &replies, error);
    for (size_t i = 0; r == 0 && i < replies.count; i++) {
        const redisReply *reply = replies.items[i];
        if (is_error(reply, "NOAUTH"))
            r = error_set(error, -EACCES, "it wants a password");
        else if (is_error(reply, ""))
            r = error_set(error, is_error(reply, "NOPERM") ? -EACCES : -EREMOTEIO, "%s",
                          reply->str);
    }
    return r;
}

static int open_link(Redis *redis, const RedisUrl *url, int timeout_ms, Error *error) {
    disconnect(redis);
    redis->parser = redisReaderCreate();
    if (!redis->parser)
        abort();
    int r = redis_link_open(&redis->link, url, timeout_ms, error);
    return r < 0 ? r : log_in(redis, url, error);
}

static struct {
    pthread_mutex_t lock;
    RedisWatcher *watcher;
    void *context;
} watch = {PTHREAD_MUTEX_INITIALIZER};

void redis_watch_servers(RedisWatcher *watcher, void *context) {
    pthread_mutex_lock(&watch.lock);
    watch.watcher = watcher;
    watch.context = context;
    pthread_mutex_unlock(&watch.lock);
}

static const char *field_of(const redisReply *pairs, const char *name) {
    for (size_t i = 0; i + 1 < pairs->elements; i += 2)
        if (text_equal(pairs->element[i]->str, name))
            return pairs->element[i + 1]->str ?: "";
    return "";
}

static void tell_watcher(const RedisUrl *primary, const redisReply *replicas) {
    pthread_mutex_lock(&watch.lock);
    if (watch.watcher)
        watch.watcher(watch.context, primary->host, primary->port);
    for (size_t i = 0; watch.watcher && i < replicas->elements; i++)
        watch.watcher(watch.context, field_of(replicas->element[i], "ip"),
                      (int)strtol(field_of(replicas->element[i], "port"), NULL, 10));
    pthread_mutex_unlock(&watch.lock);
}

/* A sentinel that has missed a failover names a replica, whose refusal to write ends the link. */
static int open_through(Redis *redis, const RedisUrl *sentinel, Error *error) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    redis_pipeline_add(&pipeline, "SENTINEL get-master-addr-by-name %s", redis->url.primary);
    redis_pipeline_add(&pipeline, "SENTINEL replicas %s", redis->url.primary);
    int r = open_link(redis, sentinel, SENTINEL_TIMEOUT_MS, error);
    if (r < 0 || (r = round_trip(redis, &pipeline, &replies, error)) < 0)
        return error_wrap(error, r, "the sentinel %s", sentinel->name);
    const redisReply *reply = replies.items[0];
    if (is_error(reply, "NOAUTH"))
        return error_set(error, -EACCES, "the sentinel %s wants a sentinel_password",
                         sentinel->name);
    if (reply->elements != 2 || !reply->element[0]->str || !reply->element[1]->str)
        return error_set(error, -ENOENT, "%s is no sentinel of a primary with that name",
                         sentinel->name);
    RedisUrl primary = redis->url;
    primary.host = reply->element[0]->str;
    primary.port = (int)strtol(reply->element[1]->str, NULL, 10);
    tell_watcher(&primary, replies.items[1]);
    r = open_link(redis, &primary, REDIS_TIMEOUT_MS, error);
    return r < 0 ? error_wrap(error, r, "the primary") : 0;
}

static int open_server(Redis *redis, Error *error) {
    size_t count = redis->url.sentinels.count;
    if (!count)
        return open_link(redis, &redis->url, REDIS_TIMEOUT_MS, error);
    /* Each connection starts with another, so that no one sentinel can mislead it for long. */
    int r = -1;
    for (size_t i = 0; r < 0 && i < count; i++)
        r = open_through(redis, &redis->url.sentinels.items[redis->sentinel++ % count], error);
    return r;
}

int redis_connect(Redis *redis, Error *error) {
    if (redis_link_is_usable(&redis->link))
        return 0;
    Error cause;
    int r = open_server(redis, &cause);
    if (r == 0)
        r = prepare(redis, &cause);
    if (r == 0)
        return 0;
    disconnect(redis);
    const char *fix = "check MAYFLY_REDIS or --redis";
    if (r == -EACCES)
        fix = "check USER:PASSWORD@ in MAYFLY_REDIS, and that user's ACL";
    else if (r == -ECONNREFUSED)
        fix = "check MAYFLY_REDIS or --redis, or start Redis with `deploy/local up`";
    return error_set(error, r, "cannot use Redis at %s: %s; %s", redis->url.name, cause.text, fix);
}

int redis_exchange(Redis *redis, const RedisPipeline *pipeline, RedisReplies *replies,
                   Error *error) {
    int r = redis_connect(redis, error);
    if (r < 0)
        return r;
    r = round_trip(redis, pipeline, replies, error);
    if (r < 0)
        return error_wrap(error, r, "lost Redis at %s", redis->url.name);
    /* A new connection loads the scripts again, and finds the new primary after a failover. */
    for (size_t i = 0; i < replies->count; i++) {
        /* Redis 6 puts a script's name and line before the code of an error inside it. */
        const redisReply *reply = replies->items[i];
        if (is_error(reply, "NOSCRIPT") || (is_error(reply, "") && strstr(reply->str, "READONLY")))
            disconnect(redis);
    }
    return 0;
}

int redis_reply_check(const Redis *redis, const redisReply *reply, Error *error) {
    if (!is_error(reply, ""))
        return 0;
    return error_set(error, -EREMOTEIO, "Redis at %s refused a command: %s", redis->url.name,
                     reply->str);
}

int redis_command(Redis *redis, redisReply **reply, Error *error, const char *format, ...) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    va_list arguments;
    va_start(arguments, format);
    pipeline_add_list(&pipeline, format, arguments);
    va_end(arguments);

    AUTO(redis_replies_clear) RedisReplies replies = {0};
    int r = redis_exchange(redis, &pipeline, &replies, error);
    if (r < 0)
        return r;
    assert(replies.count == 1);
    r = redis_reply_check(redis, replies.items[0], error);
    if (r == 0 && reply) {
        *reply = replies.items[0];
        replies.count = 0;
    }
    return r;
}
