#include "worker/fleet/redis/lease.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "worker/fleet/redis/repeat.h"

extern const char lease_lua[];

static const char *const request_names[] = {
    [REQUEST_CLAIM] = "claim",     [REQUEST_KEEP] = "keep", [REQUEST_CHECK] = "check",
    [REQUEST_RELEASE] = "release", [REQUEST_PARK] = "park", [REQUEST_SETTLE] = "settle",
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
        answer.taken_over = number_at(reply, 5);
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
    Bytes words[24];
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
    add_text(call, request_names[request]);
    add_text(call, work->token.hex);
    add_text(call, arena_printf(arena, "%s:%d", work->source.topic, work->ticket.place.partition));
    add_number(call, work->ticket.offset);
    add_number(call, settings->lease_ms);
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
        add_number(call, settings->repeat_memory_ms);
        add_text(call, at.offset < 0 ? "" : board_position_text(arena, position));
        add_number(call, settings->index_memory_ms);
    }
}

void lease_ask(void *context, Ticket *ticket, Request request) {
    Fleet *fleet = context;
    Work *work = work_of(ticket);
    Call call = {0};
    add_text(&call, "EVALSHA");
    add_text(&call, fleet->lease_script);
    add_keys(&call, work, request);
    add_arguments(&call, work, request);

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add_words(&pipeline, call.words, call.count);
    redis_async_send(fleet->redis, &pipeline, on_reply, work);
    arena_clear(&call.arena);
    if (request == REQUEST_PARK)
        work_log(LEVEL_INFO, work, "left the result for the partition's next owner");
}
