/*
 * The keys that only workers use, beside those in common/board/board.h:
 *
 *   P lease:RECORD  hash    token, until and deadline (by Redis's clock), attempts, history;
 *                           and status, result and audit while a result is parked
 *   P holder:JOB    string  the lease key of the record that is running under this identity
 *   P verdict:JOB   string  see repeat.h
 */
#include "worker/fleet/lease.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/board/board.h"
#include "worker/fleet/repeat.h"

enum { LEASE_KEY_MIN_MS = 24 * 3600 * 1000 };

/* Every script but the last starts with this, and answers {word, cancelled, ...}. */
#define PREAMBLE                                                                                   \
    "local lease, holder, verdict = KEYS[1], KEYS[2], KEYS[3]\n"                                   \
    "local token, lease_ms, memory_ms = ARGV[1], ARGV[4], ARGV[5]\n"                               \
    "local time = redis.call('TIME')\n"                                                            \
    "local now = time[1] * 1000 + math.floor(time[2] / 1000)\n"                                    \
    "local function covers(key)\n"                                                                 \
    "  return tonumber(ARGV[3]) < tonumber(redis.call('HGET', key, ARGV[2]) or 0)\n"               \
    "end\n"                                                                                        \
    "local cancelled = (covers(KEYS[4]) or covers(KEYS[5])) and 1 or 0\n"                          \
    "local function store(...)\n"                                                                  \
    "  redis.call('HSET', lease, ...)\n"                                                           \
    "  redis.call('PEXPIRE', lease, memory_ms)\n"                                                  \
    "end\n"                                                                                        \
    "local function may_hold() return (redis.call('GET', holder) or lease) == lease end\n"         \
    "local function hold()\n"                                                                      \
    "  if may_hold() then redis.call('SET', holder, lease, 'PX', lease_ms) end\n"                  \
    "end\n"                                                                                        \
    "local function is_ours()\n" /* No key means a wipe, unless the job has been settled. */       \
    "  local owner = redis.call('HGET', lease, 'token')\n"                                         \
    "  return owner == token or (not owner and redis.call('EXISTS', verdict) == 0)\n"              \
    "end\n"

static const char *const scripts[] = {
    [REQUEST_CLAIM] = PREAMBLE
    "local owner, expiry, attempts, history, status, result, audit = unpack(redis.call('HMGET',\n"
    "  lease, 'token', 'until', 'attempts', 'history', 'status', 'result', 'audit'))\n"
    "attempts = tonumber(attempts or 0)\n"
    "if result then\n"
    "  store('token', token, 'until', now + lease_ms)\n"
    "  hold()\n"
    "  return {'parked', cancelled, attempts, tonumber(status), result, audit}\n"
    "end\n"
    "local foreign = owner and owner ~= '' and owner ~= token\n"
    "if foreign and tonumber(expiry) > now then return {'busy', cancelled} end\n"
    "local first = redis.call('GET', verdict)\n"
    "if first then return {'repeated', cancelled, first} end\n"
    "if cancelled == 0 and not may_hold() then return {'busy', cancelled} end\n"
    "store('token', token, 'until', now + lease_ms)\n"
    "hold()\n"
    "return {'done', cancelled, attempts, history or '', foreign and 1 or 0}\n",

    /* ARGV from 6: attempts, history, the time that the attempt has left. */
    [REQUEST_KEEP] = PREAMBLE
    "if not is_ours() then return {'busy', cancelled} end\n"
    "store('token', token, 'until', now + lease_ms, 'attempts', ARGV[6], 'history', ARGV[7],\n"
    "  'deadline', now + ARGV[8])\n"
    "hold()\n"
    "return {'done', cancelled}\n",

    [REQUEST_CHECK] = PREAMBLE "return {'done', cancelled}\n",

    /* ARGV from 6: attempts, history. */
    [REQUEST_RELEASE] =
        PREAMBLE "if is_ours() then\n"
                 "  store('token', '', 'attempts', ARGV[6], 'history', ARGV[7])\n"
                 "  local parked = redis.call('HEXISTS', lease, 'result') == 1\n"
                 "  if may_hold() and not parked then redis.call('DEL', holder) end\n"
                 "end\n"
                 "return {'done', cancelled}\n",

    /* ARGV from 6: status, result, audit. */
    [REQUEST_PARK] = PREAMBLE
    "if is_ours() then\n"
    "  store('token', '', 'status', ARGV[6], 'result', ARGV[7], 'audit', ARGV[8])\n"
    "  lease_ms = 3 * lease_ms\n" /* A repeat should wait until the next owner has published. */
    "  hold()\n"
    "end\n"
    "return {'done', cancelled}\n",

    /*
     * KEYS from 6: the two index keys. ARGV from 6: attempts, verdict, audit position, its memory.
     * Used attempts are kept, so that a worker that wakes from a stall does not start afresh.
     */
    [REQUEST_SETTLE] =
        "if ARGV[7] ~= '' then redis.call('SET', KEYS[3], ARGV[7], 'NX', 'PX', ARGV[5]) end\n"
        "if redis.call('GET', KEYS[2]) == KEYS[1] then redis.call('DEL', KEYS[2]) end\n"
        "redis.call('DEL', KEYS[1])\n"
        "if ARGV[7] == '' and ARGV[6] ~= '0' then\n"
        "  redis.call('HSET', KEYS[1], 'token', '', 'attempts', ARGV[6])\n"
        "  redis.call('PEXPIRE', KEYS[1], ARGV[5])\n"
        "end\n"
        "for i = 6, 7 do\n"
        "  if ARGV[8] == '' then redis.call('DEL', KEYS[i])\n"
        "  else redis.call('SET', KEYS[i], ARGV[8], 'PX', ARGV[9]) end\n"
        "end\n"
        "return {'done', 0}\n",
};

struct Leases {
    const char *digests[COUNT_OF(scripts)];
};

Leases *leases_new(Redis *redis) {
    Leases *leases = xcalloc(1, sizeof *leases);
    for (size_t i = REQUEST_CLAIM; i < COUNT_OF(scripts); i++)
        leases->digests[i] = redis_add_script(redis, scripts[i]);
    return leases;
}

/* Answers. */

static Bytes text_at(const redisReply *reply, size_t index) {
    const redisReply *item = index < reply->elements ? reply->element[index] : NULL;
    return item && item->str ? (Bytes){item->str, item->len} : bytes_of("");
}

static long long number_at(const redisReply *reply, size_t index) {
    return index < reply->elements ? reply->element[index]->integer : 0;
}

static Answer read_answer(Work *work, const redisReply *reply) {
    const char *word = text_at(reply, 0).data;
    Answer answer = {.kind = ANSWER_DONE, .cancelled = number_at(reply, 1)};
    if (text_equal(word, "busy")) {
        answer.kind = ANSWER_BUSY;
        if (work->ticket.asking == REQUEST_KEEP)
            work_log(LEVEL_WARNING, work, "lost the lease to another worker");
    } else if (text_equal(word, "parked")) {
        answer.kind = ANSWER_PARKED;
        answer.attempts = (int)number_at(reply, 2);
        long long status = number_at(reply, 3);
        work_adopt(work, status >= 0 && status < STATUS_SKIPPED ? (Status)status : STATUS_ERROR,
                   text_at(reply, 4), text_at(reply, 5));
    } else if (text_equal(word, "repeated")) {
        answer.kind = ANSWER_REPEATED;
        buffer_append(&work->verdict, text_at(reply, 2).data, text_at(reply, 2).size);
    } else if (work->ticket.asking == REQUEST_CLAIM) {
        answer.attempts = (int)number_at(reply, 2);
        answer.after_death = work_restore_history(work, text_at(reply, 3));
        if (number_at(reply, 4)) {
            metrics_count(&work->fleet->metrics, METRIC_TAKEOVERS, 0);
            work_log(LEVEL_WARNING, work, "took over an expired lease");
        }
    }
    return answer;
}

static void on_reply(void *context, const RedisReplies *replies, const Error *error) {
    Work *work = context;
    Fleet *fleet = work->fleet;
    Answer answer = {.kind = ANSWER_FAILED};
    if (replies)
        answer = read_answer(work, replies->items[0]);
    else
        health_failed(&fleet->health, SERVICE_REDIS, error->text);
    delivery_answered(&fleet->delivery, &work->ticket, answer);
    fleet_wake(fleet);
}

/* Requests. */

typedef struct Call {
    Arena arena;
    Bytes words[20];
    size_t count;
} Call;

static void add(Call *call, Bytes word) {
    call->words[call->count++] = word;
}

static void add_text(Call *call, const char *text) {
    add(call, bytes_of(text));
}

static void add_number(Call *call, int64_t number) {
    add_text(call, arena_printf(&call->arena, "%lld", (long long)number));
}

static void add_keys(Call *call, const Work *work, Request request) {
    Arena *arena = &call->arena;
    const char *prefix = work->fleet->settings->topic_prefix;
    add_text(call, request == REQUEST_SETTLE ? "7" : "5");
    add_text(call, board_key(arena, prefix, "lease", work->name));
    add_text(call, board_job_key(arena, prefix, "holder", work->batch, work->id));
    add_text(call, board_job_key(arena, prefix, "verdict", work->batch, work->id));
    add_text(call, board_job_key(arena, prefix, "cancel-job", work->batch, work->id));
    add_text(call, board_key(arena, prefix, "cancel-batch", work->batch ? work->batch : ""));
    if (request == REQUEST_SETTLE) {
        add_text(call, board_job_key(arena, prefix, "audit", work->batch, work->id));
        add_text(call, board_key(arena, prefix, "latest", work->id));
    }
}

static int64_t time_left_ms(const Work *work) {
    if (!work->run || !work->attempt)
        return 0;
    return work->started_ms + run_worst_case_ms(work->run) - clock_epoch_ms();
}

static void add_arguments(Call *call, const Work *work, Request request) {
    const Settings *settings = work->fleet->settings;
    Arena *arena = &call->arena;
    add_text(call, work->token.hex);
    add_text(call, arena_printf(arena, "%s:%d", work->source.topic, work->ticket.place.partition));
    add_number(call, work->ticket.offset);
    add_number(call, settings->lease_ms);
    /* A lease's key holds the count of attempts, so it must outlast the lease by far. */
    int64_t memory_ms = settings->repeat_memory_ms;
    add_number(call, request != REQUEST_SETTLE && memory_ms < LEASE_KEY_MIN_MS ? LEASE_KEY_MIN_MS
                                                                               : memory_ms);
    if (request == REQUEST_KEEP || request == REQUEST_RELEASE) {
        add_number(call, work->ticket.attempts);
        add(call, work_history_text(work, arena));
        add_number(call, time_left_ms(work));
    } else if (request == REQUEST_PARK) {
        add_number(call, work->status);
        add(call, work->result.value);
        add(call, work->audit.value);
    } else if (request == REQUEST_SETTLE) {
        Position at = work->audit_position;
        Source position = {work->audit.topic, at.partition, at.offset};
        add_number(call, work->ticket.attempts);
        add(call, repeat_verdict_of(work, arena));
        add_text(call, at.offset < 0 ? "" : board_position_text(arena, position));
        add_number(call, settings->index_memory_ms);
    }
}

void lease_ask(void *context, Ticket *ticket, Request request) {
    Fleet *fleet = context;
    Work *work = work_of(ticket);
    Call call = {0};
    add_text(&call, "EVALSHA");
    add_text(&call, fleet->leases->digests[request]);
    add_keys(&call, work, request);
    add_arguments(&call, work, request);

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add_words(&pipeline, call.words, call.count);
    redis_async_send(fleet->redis, &pipeline, on_reply, work);
    arena_clear(&call.arena);
    if (request == REQUEST_PARK)
        work_log(LEVEL_INFO, work, "left the result for the partition's next owner");
}
