#include "worker/fleet/redis/script.h"

#include "common/base/text.h"
#include "common/redis/board.h"

extern const char offers_lua[], lease_lua[];

const char *fleet_script_add(Redis *redis) {
    static char *source;
    if (!source)
        source = xasprintf("%s%s", offers_lua, lease_lua);
    return redis_add_script(redis, source);
}

ScriptCall script_call(const FleetScript *script, const char *request) {
    ScriptCall call = {0};
    const char *head[] = {
        "EVALSHA", script->digest,
        "1",       board_key(&call.arena, script->settings->topic_prefix, "", NULL),
        request,   script->worker.hex,
    };
    for (size_t i = 0; i < COUNT_OF(head); i++)
        script_add_text(&call, head[i]);
    script_add_number(&call, script->settings->lease_ms);
    return call;
}

void script_add(ScriptCall *call, Bytes word) {
    *LIST_ADD(&call->arena, &call->words) = word;
}

void script_add_text(ScriptCall *call, const char *text) {
    script_add(call, bytes_of(text ? text : ""));
}

void script_add_number(ScriptCall *call, int64_t number) {
    script_add_text(call, arena_printf(&call->arena, "%lld", (long long)number));
}

void script_queue(ScriptCall *call, RedisPipeline *pipeline) {
    redis_pipeline_add_words(pipeline, call->words.items, call->words.count);
    arena_clear(&call->arena);
}

void script_send(const FleetScript *script, ScriptCall *call, RedisCallback *callback,
                 void *context) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    script_queue(call, &pipeline);
    redis_async_send(script->redis, &pipeline, callback, context);
}

Bytes script_text_at(const redisReply *reply, size_t index) {
    const redisReply *item = index < reply->elements ? reply->element[index] : NULL;
    return item && item->str ? (Bytes){item->str, item->len} : bytes_of("");
}

int64_t script_number_at(const redisReply *reply, size_t index) {
    return index < reply->elements ? reply->element[index]->integer : 0;
}

const char *script_request_name(LeaseRequest request) {
    static const char *const names[] = {
        [LEASE_CLAIM] = "claim", [LEASE_KEEP] = "keep", [LEASE_RELEASE] = "release",
        [LEASE_DROP] = "drop",   [LEASE_FAIL] = "fail", [LEASE_REFUSE] = "refuse",
        [LEASE_SPARE] = "spare", [LEASE_PARK] = "park", [LEASE_SETTLE] = "settle",
    };
    return names[request];
}

LeaseAnswer script_answer(const redisReply *reply) {
    static const char *const words[] = {
        [ANSWER_FAILED] = "unrestored", [ANSWER_DONE] = "done",
        [ANSWER_BUSY] = "busy",         [ANSWER_PARKED] = "parked",
        [ANSWER_REPEATED] = "repeated", [ANSWER_OFFERED] = "offered",
        [ANSWER_SET_ASIDE] = "aside",   [ANSWER_ELSEWHERE] = "elsewhere",
        [ANSWER_UNKNOWN] = "unknown",
    };
    LeaseAnswer answer = {ANSWER_FAILED, script_number_at(reply, 1),
                          (int)script_number_at(reply, 2)};
    for (size_t kind = 0; kind < COUNT_OF(words); kind++)
        if (text_equal(script_text_at(reply, 0).data, words[kind]))
            answer.kind = (AnswerKind)kind;
    answer.taken_over = answer.kind == ANSWER_DONE && script_number_at(reply, 5);
    return answer;
}
