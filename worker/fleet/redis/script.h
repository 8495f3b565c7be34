/* Calls of the script that offers.lua and lease.lua make together. Each is atomic. */
#pragma once

#include "common/base/digest.h"
#include "common/redis/async.h"
#include "common/settings/settings.h"
#include "worker/delivery/job.h"

typedef struct FleetScript {
    const Settings *settings;
    const char *digest;
    RandomId worker; /* Unlike its name, this differs in each life of a worker. */
    RedisAsync *redis;
} FleetScript;

/* Adds the script to `redis`, and returns its digest. */
const char *fleet_script_add(Redis *redis);

typedef struct ScriptCall {
    Arena arena;
    LIST(Bytes) words; /* Borrowed, until the call is added to a pipeline. */
} ScriptCall;

ScriptCall script_call(const FleetScript *script, const char *request);
void script_add(ScriptCall *call, Bytes word);
void script_add_text(ScriptCall *call, const char *text);
void script_add_number(ScriptCall *call, int64_t number);
/* Each ends the call. */
void script_queue(ScriptCall *call, RedisPipeline *pipeline);
void script_send(const FleetScript *script, ScriptCall *call, RedisCallback *callback,
                 void *context);

/* An item of an answer. One that is missing reads as empty, or as 0. */
Bytes script_text_at(const redisReply *reply, size_t index);
int64_t script_number_at(const redisReply *reply, size_t index);

const char *script_request_name(LeaseRequest request);
/* What the runner needs of the answer to a request for one job, but for `after_death`. */
LeaseAnswer script_answer(const redisReply *reply);
