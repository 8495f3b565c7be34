#include "worker/fleet/redis/lease.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "worker/fleet/redis/repeat.h"

extern const char lease_lua[];

static const char *const request_names[] = {
    [LEASE_CLAIM] = "claim",     [LEASE_KEEP] = "keep", [LEASE_CHECK] = "check",
    [LEASE_RELEASE] = "release", [LEASE_PARK] = "park", [LEASE_SETTLE] = "settle",
};

const char *lease_add_script(Redis *redis) {
    return redis_add_script(redis, lease_lua);
}

/* Answers. */

static Bytes text_at(const redisReply *reply, size_t index) {
    const redisReply *item = index < reply->elements ? reply->element[index] : NULL;
    return item && item->str ? (Bytes){item->str, item->len} : bytes_of("");
}

static long long number_at(const redisReply *reply, size_t index) {
    return index < reply->elements ? reply->element[index]->integer : 0;
}

static LeaseAnswer read_answer(Hub *hub, Work *work, const redisReply *reply) {
    const char *word = text_at(reply, 0).data;
    LeaseAnswer answer = {.kind = ANSWER_DONE, .cancelled = number_at(reply, 1)};
    if (text_equal(word, "unrestored")) {
        answer.kind = ANSWER_FAILED;
    } else if (text_equal(word, "busy")) {
        answer.kind = ANSWER_BUSY;
        if (work->attempts.queued.asking == LEASE_KEEP)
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
    } else if (work->attempts.queued.asking == LEASE_CLAIM) {
        answer.attempts = (int)number_at(reply, 2);
        if (answer.attempts >= 0)
            answer.after_death = attempts_restore_history(&work->attempts, text_at(reply, 3));
        answer.taken_over = number_at(reply, 5);
        if (number_at(reply, 4)) {
            metrics_count(&hub->metrics, METRIC_TAKEOVERS, 0);
            work_log(LEVEL_WARNING, work, "took over an expired lease");
        }
    }
    return answer;
}

static void on_reply(void *context, const RedisReplies *replies, const Error *error) {
    Work *work = context;
    Hub *hub = work->hub;
    LeaseAnswer answer = {.kind = ANSWER_FAILED};
    if (replies)
        answer = read_answer(hub, work, replies->items[0]);
    else
        health_failed(&hub->health, SERVICE_REDIS, error->text);
    runner_answered(work->attempts.site->runner, &work->attempts.queued, answer);
    hub_wake(hub);
}

/* Requests. */

typedef struct ScriptCall {
    Arena arena;
    Bytes words[24];
    size_t count;
} ScriptCall;

static void add(ScriptCall *call, Bytes word) {
    call->words[call->count++] = word;
}

static void add_text(ScriptCall *call, const char *text) {
    add(call, bytes_of(text));
}

static void add_number(ScriptCall *call, int64_t number) {
    add_text(call, arena_printf(&call->arena, "%lld", (long long)number));
}

static void add_keys(ScriptCall *call, const char *prefix, const Work *work, LeaseRequest request) {
    Arena *arena = &call->arena;
    add_text(call, request == LEASE_SETTLE ? "8" : "6");
    add_text(call, board_key(arena, prefix, "lease", work->name));
    add_text(call, board_job_key(arena, prefix, "holder", work->batch, work->id));
    add_text(call, board_job_key(arena, prefix, "verdict", work->batch, work->id));
    add_text(call, board_job_key(arena, prefix, "cancel-job", work->batch, work->id));
    add_text(call, board_key(arena, prefix, "cancel-batch", work->batch ? work->batch : ""));
    add_text(call, board_key(arena, prefix, "restored", NULL));
    if (request == LEASE_SETTLE) {
        add_text(call, board_job_key(arena, prefix, "audit", work->batch, work->id));
        add_text(call, board_key(arena, prefix, "latest", work->id));
    }
}

static int64_t time_left_ms(const Attempts *attempts) {
    if (!attempts->run || !attempts->number)
        return 0;
    return attempts->started_ms + run_worst_case_ms(attempts->run) - clock_epoch_ms();
}

static void add_arguments(ScriptCall *call, const Settings *settings, const Work *work,
                          LeaseRequest request) {
    Arena *arena = &call->arena;
    add_text(call, request_names[request]);
    add_text(call, work->token.hex);
    add_text(call, arena_printf(arena, "%s:%d", work->source.topic, work->entry.place.partition));
    add_number(call, work->source.offset);
    add_number(call, settings->lease_ms);
    if (request == LEASE_KEEP || request == LEASE_RELEASE) {
        add_number(call, work->attempts.queued.attempts);
        add(call, attempts_history_text(&work->attempts, arena));
        add_number(call, time_left_ms(&work->attempts));
    } else if (request == LEASE_PARK) {
        add_number(call, work->status);
        add(call, work->result.value);
        add(call, work->audit.value);
    } else if (request == LEASE_SETTLE) {
        Position at = work->audit_position;
        Source position = {work->audit.topic, at.partition, at.offset};
        add_number(call, work->attempts.queued.attempts);
        add(call, repeat_verdict_of(work, arena));
        add_number(call, settings->repeat_memory_ms);
        add_text(call, at.offset < 0 ? "" : board_position_text(arena, position));
        add_number(call, settings->index_memory_ms);
    }
}

void lease_ask(const Leases *leases, Work *work, LeaseRequest request) {
    ScriptCall call = {0};
    add_text(&call, "EVALSHA");
    add_text(&call, leases->script);
    add_keys(&call, leases->settings->topic_prefix, work, request);
    add_arguments(&call, leases->settings, work, request);
    work->hub = leases->hub;

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add_words(&pipeline, call.words, call.count);
    redis_async_send(leases->redis, &pipeline, on_reply, work);
    arena_clear(&call.arena);
    if (request == LEASE_PARK)
        work_log(LEVEL_INFO, work, "left the result for the partition's next owner");
}
