#include "common/redis/session_index.h"

#include <string.h>

#include "common/base/digest.h"
#include "common/kafka/producer.h"
#include "common/redis/board.h"

enum {
    BLOCK_OFFSETS = 256,
    SEEK_MIN_BLOCKS = 16, /* A shorter gap is quicker to read through. */
    SAVE_EVERY_MEMBERS = 500,
    SAVE_EVERY_RECORDS = 200000,
};

#define HASH_FORMAT "%.16s"
#define MEMBERS_MAX "500000"
#define FIND_ENDS "local ends = redis.call('ZRANGEBYLEX', KEYS[1], '[@', '(A')[1] or ''\n"

/* ARGV: a session's hash. */
static const char load_script[] =
    FIND_ENDS "return {ends, redis.call('ZRANGEBYLEX', KEYS[1], '[' .. ARGV[1] .. ':',\n"
              "                                                 '(' .. ARGV[1] .. ';')}\n";

/*
 * ARGV: the ends that the caller went on from, "afresh" or "", the new ends, the new members.
 * The size and the life of 30 days bound Redis's memory.
 */
static const char save_script[] =
    FIND_ENDS "if ends ~= ARGV[1] then return 0 end\n"
              "if ARGV[2] ~= '' then redis.call('UNLINK', KEYS[1]) end\n"
              "if redis.call('ZCARD', KEYS[1]) > " MEMBERS_MAX " then return 0 end\n"
              "for i = #ARGV, 3, -1 do redis.call('ZADD', KEYS[1], 0, ARGV[i]) end\n"
              "if ends ~= ARGV[3] then redis.call('ZREM', KEYS[1], ends) end\n"
              "if redis.call('TTL', KEYS[1]) < 0 then redis.call('EXPIRE', KEYS[1], 2592000) end\n"
              "return 1\n";

/* KEYS: also the mark of a turn. ARGV: the fewest members that it must have, the mark's life. */
static const char turn_script[] =
    "local size = redis.call('ZCARD', KEYS[1])\n"
    "if size < tonumber(ARGV[1]) or size > " MEMBERS_MAX " then return 0 end\n"
    "return redis.call('SET', KEYS[2], 1, 'NX', 'PX', ARGV[2]) and 1 or 0\n";

typedef struct IndexEnd {
    long long offset;
    long long time_ms;
    bool in_doubt; /* It comes from Redis, and has yet to be found in the topic. */
} IndexEnd;

typedef struct IndexBlock {
    long long partition;
    long long number;
} IndexBlock;

typedef struct IndexPass {
    const SessionIndex *index;
    const char *session; /* NULL when only updating. */
    Arena arena;
    const char *key;
    const char *saved_ends; /* What Redis has. NULL once saving has been given up. */
    bool afresh;
    LIST(IndexEnd) ends;
    json_t *unsaved;         /* Its keys are members. */
    LIST(IndexBlock) blocks; /* The session's. */
} IndexPass;

static void pass_clear_at_exit(IndexPass *pass) {
    json_decref(pass->unsaved);
    arena_clear(&pass->arena);
}

/* Reads "A:B" and one character more. Returns what follows, or NULL. */
static const char *read_pair(const char *text, long long *first, long long *second) {
    char *end;
    *first = strtoll(text, &end, 10);
    if (*end != ':')
        return NULL;
    *second = strtoll(end + 1, &end, 10);
    return end + (*end != '\0');
}

static void load(IndexPass *pass) {
    const SessionIndex *index = pass->index;
    pass->key = board_key(&pass->arena, index->prefix, "sessions", index->topic);
    const char *hash = pass->session ? arena_printf(&pass->arena, HASH_FORMAT,
                                                    sha256_of(bytes_of(pass->session)).hex)
                                     : "-";
    AUTO(freeReplyObject) redisReply *reply = NULL;
    if (redis_command(index->redis, &reply, &(Error){0}, "EVAL %s 1 %s %s", load_script, pass->key,
                      hash) < 0)
        return;
    pass->saved_ends = arena_text(&pass->arena, reply->element[0]->str);
    IndexEnd end;
    for (const char *at = pass->saved_ends + (pass->saved_ends[0] == '@');
         (at = read_pair(at, &end.offset, &end.time_ms));) {
        end.in_doubt = end.offset >= 0;
        *LIST_ADD(&pass->arena, &pass->ends) = end;
    }
    const redisReply *members = reply->element[1];
    IndexBlock block;
    for (size_t i = 0; i < members->elements; i++)
        if (read_pair(members->element[i]->str + strlen(hash) + 1, &block.partition, &block.number))
            *LIST_ADD(&pass->arena, &pass->blocks) = block;
}

static void save(IndexPass *pass) {
    AUTO(buffer_clear) Buffer ends = {0};
    buffer_printf(&ends, "@");
    FOR_EACH (end, pass->ends)
        buffer_printf(&ends, "%lld:%lld ", end->offset, end->time_ms);
    if (!pass->saved_ends || (!pass->afresh && strcmp(pass->saved_ends, ends.data) == 0))
        return;
    const char *head[] = {"EVAL",    save_script,      "1",
                          pass->key, pass->saved_ends, pass->afresh ? "afresh" : "",
                          ends.data};
    Bytes words[COUNT_OF(head) + SAVE_EVERY_MEMBERS];
    size_t count = 0;
    for (; count < COUNT_OF(head); count++)
        words[count] = bytes_of(head[count]);
    for (void *at = json_object_iter(pass->unsaved); at;
         at = json_object_iter_next(pass->unsaved, at))
        words[count++] = bytes_of(json_object_iter_key(at));

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    redis_pipeline_add_words(&pipeline, words, count);
    bool is_saved = redis_exchange(pass->index->redis, &pipeline, &replies, &(Error){0}) >= 0 &&
                    replies.items[0]->integer == 1;
    pass->saved_ends = is_saved ? arena_text(&pass->arena, ends.data) : NULL;
    pass->afresh = false;
    json_object_clear(pass->unsaved);
}

/* False if the topic is not the one that the index was made from. */
static bool note_record(IndexPass *pass, const rd_kafka_message_t *message) {
    while (!pass->ends.items || pass->ends.count <= (size_t)message->partition)
        LIST_ADD(&pass->arena, &pass->ends)->offset = -1;
    IndexEnd *end = &pass->ends.items[message->partition];
    IndexEnd known = *end;
    *end = (IndexEnd){message->offset, rd_kafka_message_timestamp(message, NULL)};
    if (known.in_doubt)
        return end->offset == known.offset && end->time_ms == known.time_ms;

    Bytes session = message_header(message, HEADER_SESSION);
    if (!session.data || !message_header_is(message, HEADER_TYPE, "audit"))
        return true;
    IndexBlock block = {message->partition, message->offset / BLOCK_OFFSETS};
    if (pass->session && bytes_equal(session, bytes_of(pass->session)))
        *LIST_ADD(&pass->arena, &pass->blocks) = block;
    if (pass->saved_ends) {
        AUTO(free)
        char *member = xasprintf(HASH_FORMAT ":%lld:%lld", sha256_of(session).hex, block.partition,
                                 block.number);
        json_object_set_new(pass->unsaved, member, json_null());
    }
    return true;
}

/* -ESTALE if the topic has changed. */
static int read_on(IndexPass *pass, Error *error) {
    Offsets from = {0};
    FOR_EACH (end, pass->ends)
        *LIST_ADD(&pass->arena, &from) = end->in_doubt ? end->offset : RD_KAFKA_OFFSET_BEGINNING;
    int r = reader_start(pass->index->reader, pass->index->topic, from, error);
    const rd_kafka_message_t *message;
    for (size_t n = 1; r >= 0 && (r = reader_scan(pass->index->reader, &message, error)) > 0; n++) {
        if (!note_record(pass, message))
            return -ESTALE;
        if (json_object_size(pass->unsaved) == SAVE_EVERY_MEMBERS || n % SAVE_EVERY_RECORDS == 0)
            save(pass);
        Pool *pool = pass->index->pool;
        if (!pass->session && (!pass->saved_ends || (pool && pool_is_closing(pool))))
            return 0;
    }
    FOR_EACH (end, pass->ends)
        if (r == 0 && end->in_doubt)
            return -ESTALE;
    if (r == 0)
        save(pass);
    return r;
}

static int catch_up(IndexPass *pass, Error *error) {
    load(pass);
    int r = pass->session || pass->saved_ends ? read_on(pass, error) : 0;
    if (r != -ESTALE)
        return r;
    pass->afresh = true;
    pass->ends = (__typeof__(pass->ends)){0};
    pass->blocks = (__typeof__(pass->blocks)){0};
    json_object_clear(pass->unsaved);
    return read_on(pass, error);
}

bool session_index_take_turn(const SessionIndex *index, bool may_create, int rest_ms) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(freeReplyObject) redisReply *reply = NULL;
    return redis_command(index->redis, &reply, &(Error){0}, "EVAL %s 2 %s %s %d %d", turn_script,
                         board_key(&arena, index->prefix, "sessions", index->topic),
                         board_key(&arena, index->prefix, "indexing", index->topic), !may_create,
                         rest_ms) >= 0 &&
           reply->integer == 1;
}

int session_index_update(const SessionIndex *index, Error *error) {
    AUTO(pass_clear) IndexPass pass = {index, .unsaved = json_object()};
    return catch_up(&pass, error);
}

static int in_order(const void *a, const void *b) {
    const IndexBlock *first = a;
    const IndexBlock *second = b;
    if (first->partition != second->partition)
        return first->partition < second->partition ? -1 : 1;
    return (first->number > second->number) - (first->number < second->number);
}

int session_index_each(const SessionIndex *index, const char *session, SessionVisit *visit,
                       void *context, Error *error) {
    AUTO(pass_clear) IndexPass pass = {index, session, .unsaved = json_object()};
    int r = catch_up(&pass, error);
    if (r < 0 || pass.blocks.count == 0)
        return r;
    qsort(pass.blocks.items, pass.blocks.count, sizeof(IndexBlock), in_order);
    const IndexBlock *limit = pass.blocks.items + pass.blocks.count;
    for (const IndexBlock *first = pass.blocks.items, *last; r >= 0 && first < limit;
         first = last + 1) {
        for (last = first; last + 1 < limit && last[1].partition == first->partition &&
                           last[1].number - last->number < SEEK_MIN_BLOCKS;)
            last++;
        r = reader_start_partition(index->reader, index->topic, (int32_t)first->partition,
                                   first->number * BLOCK_OFFSETS, error);
        const rd_kafka_message_t *message;
        while (r >= 0 && (r = reader_scan(index->reader, &message, error)) > 0 &&
               message->offset / BLOCK_OFFSETS <= last->number)
            if (message_header_is(message, HEADER_SESSION, session))
                r = visit(message, context, error);
    }
    return r < 0 ? r : 0;
}
