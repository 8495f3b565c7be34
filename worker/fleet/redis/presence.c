#include "worker/fleet/redis/presence.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "worker/fleet/redis/restore.h"
#include "worker/fleet/work.h"

enum {
    BUSY_PERIOD_MS = 200, /* Bounds how long a cancelled job runs on. */
    IDLE_PERIOD_MS = 900, /* offers.lua takes 1.5 s without any call for an outage. */
    SEAT_SPARE_MS = 500,
    REPORT_LIFE_MS = 5000,
    CLOCK_TRIP_MAX_MS = 250, /* A slower round trip says too little about the time. */
};

/* KEYS: the workers, the report, the stamp, "restored". ARGV: the name, the report, two lives. */
static const char script[] = "local time = redis.call('TIME')\n"
                             "local now = time[1] * 1000 + math.floor(time[2] / 1000)\n"
                             "redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])\n"
                             "redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])\n"
                             "redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)\n"
                             "redis.call('PEXPIRE', KEYS[1], ARGV[3])\n"
                             "return {now, redis.call('GET', KEYS[3]) or '',\n"
                             "        redis.call('PEXPIRE', KEYS[4], ARGV[4])}\n";

struct Presence {
    PresenceParts parts;
    Arena arena;
    const char *workers_key;
    const char *report_key;
    const char *stamp_key;
    const char *restored_key;
    struct event *timer;
    int64_t started_ms;

    bool calling;
    int64_t called_ms;
    bool reported_idle;
    bool hurried;
    bool asked_for_seat;
    bool seated;
    int64_t silence_end_ms; /* 0 until Redis has answered. */
    char *stamp;
    int64_t epoch_offset_ms; /* Redis's clock less the steady one. */

    Pool *pool;
    bool restoring;
    bool warned;
    int restore_failure; /* These two are the thread's while it restores. */
    Error restore_error;
};

static char *make_report(const Presence *presence) {
    const Owner *owner = &presence->parts.delivery->owner;
    const Runner *runner = &presence->parts.delivery->runner;
    json_t *running = json_array();
    const RunnerJob *job;
    TAILQ_FOREACH (job, &runner->jobs, link) {
        const Work *work = work_of(job);
        if (job->state == RUNNER_RUNNING)
            json_array_append_new(running, json_pack("{ss ss? sb si sI}", "id", work->id, "batch",
                                                     work->batch, "episode", job->slotless,
                                                     "attempt", work->attempts.number, "started_ms",
                                                     (json_int_t)work->attempts.started_ms));
    }
    json_auto_t *report = json_pack(
        "{ss ss si si si sb sI so}", "name", presence->parts.worker, "version", MAYFLY_VERSION,
        "slots", (int)runner->options.slots, "partitions", (int)owner->partition_count, "waiting",
        (int)(owner->census.waiting[LANE_BATCH] + owner->census.waiting[LANE_INTERACTIVE]),
        "draining", runner->phase != PHASE_SERVING, "started_ms", (json_int_t)presence->started_ms,
        "running", running);
    return report ? json_dumps(report, JSON_COMPACT) : xstrdup("{}");
}

static void restore(void *context) {
    Presence *presence = context;
    presence->restore_failure =
        cancellations_restore(presence->parts.settings, &presence->restore_error);
}

static void on_restored(void *context) {
    Presence *presence = context;
    Hub *hub = presence->parts.hub;
    bool failed = presence->restore_failure < 0;
    if (failed && !presence->warned && !hub->health.lost[SERVICE_REDIS])
        log_warning("new jobs wait until the cancellations are back in Redis: %s",
                    presence->restore_error.text);
    presence->warned = failed;
    presence->restoring = false;
    presence->parts.delivery->runner.cancellations_in_doubt = failed;
    hub_wake(hub);
}

/* A worker that is stopping stays an owner, or becomes one, only if results would have no other. */
static void read_beat(Presence *presence, const redisReply *beat) {
    Runner *runner = &presence->parts.delivery->runner;
    if (script_number_at(beat, 0) != presence->silence_end_ms)
        runner_offer_again(runner);
    presence->silence_end_ms = script_number_at(beat, 0);
    if (presence->asked_for_seat)
        presence->seated = script_number_at(beat, 1);
    else if (runner->phase != PHASE_SERVING)
        presence->seated = !script_number_at(beat, 2);
}

static void queue_beat(Presence *presence, RedisPipeline *pipeline) {
    const PresenceParts *parts = &presence->parts;
    const Runner *runner = &parts->delivery->runner;
    bool serving = runner->phase == PHASE_SERVING;
    presence->asked_for_seat = serving && !parts->hub->health.lost[SERVICE_KAFKA];
    ScriptCall call = script_call(parts->fleet_script, "beat");
    script_add_number(&call, serving && !runner_is_failing(runner));
    script_add_text(&call, !presence->asked_for_seat ? "none"
                           : presence->seated        ? "held"
                                                     : "wanted");
    /* To join before Kafka has given a dead member up would hold up the whole group until then. */
    script_add_number(&call, parts->settings->group_timeout_ms + SEAT_SPARE_MS);
    script_queue(&call, pipeline);
}

static void on_reply(void *context, const RedisReplies *replies, const Error *error) {
    Presence *presence = context;
    Hub *hub = presence->parts.hub;
    Runner *runner = &presence->parts.delivery->runner;
    presence->calling = false;
    if (presence->hurried)
        event_active(presence->timer, EV_TIMEOUT, 0);
    runner->redis_up = replies != NULL;
    /* After an outage, Redis may be a copy that lacks the last writes. */
    runner->cancellations_in_doubt |= !replies || !replies->items[0]->element[2]->integer;
    if (!replies) {
        health_failed(&hub->health, SERVICE_REDIS, error->text);
        return;
    }
    health_answered(&hub->health, SERVICE_REDIS);
    read_beat(presence, replies->items[1]);
    redisReply **items = replies->items[0]->element;
    if (clock_steady_ms() - presence->called_ms <= CLOCK_TRIP_MAX_MS)
        presence->epoch_offset_ms = items[0]->integer - clock_steady_ms();
    if (items[1]->len && !text_equal(items[1]->str, presence->stamp)) {
        free(presence->stamp);
        presence->stamp = xstrdup(items[1]->str);
        runner->cancellations++;
    }
    if (runner->cancellations_in_doubt && !presence->restoring) {
        presence->restoring = true;
        pool_submit(presence->pool, restore, on_restored, presence);
    }
    hub_wake(hub);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Presence *presence = context;
    const PresenceParts *parts = &presence->parts;
    const Runner *runner = &parts->delivery->runner;
    bool idle = TAILQ_EMPTY(&runner->jobs) &&
                (parts->delivery->owner.loaded || !presence->seated) &&
                !parts->hub->health.lost[SERVICE_REDIS] && !runner->cancellations_in_doubt &&
                !presence->hurried;
    int64_t now_ms = clock_steady_ms();
    if (presence->calling ||
        (idle && presence->reported_idle && now_ms - presence->called_ms < IDLE_PERIOD_MS))
        return;
    presence->calling = true;
    presence->hurried = false;
    presence->called_ms = now_ms;
    presence->reported_idle = idle;

    AUTO(free) char *report = make_report(presence);
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "EVALSHA %s 4 %s %s %s %s %s %s %d %d", parts->script,
                       presence->workers_key, presence->report_key, presence->stamp_key,
                       presence->restored_key, parts->worker, report, REPORT_LIFE_MS,
                       RESTORED_LIFE_MS);
    queue_beat(presence, &pipeline);
    redis_async_send(parts->fleet_script->redis, &pipeline, on_reply, presence);
}

const char *presence_add_script(Redis *redis) {
    return redis_add_script(redis, script);
}

Presence *presence_new(PresenceParts parts) {
    const char *prefix = parts.settings->topic_prefix;
    Presence *presence = xcalloc(1, sizeof *presence);
    presence->parts = parts;
    presence->workers_key = board_key(&presence->arena, prefix, "workers", NULL);
    presence->report_key = board_key(&presence->arena, prefix, "worker", parts.worker);
    presence->stamp_key = board_key(&presence->arena, prefix, "cancel-stamp", NULL);
    presence->restored_key = board_key(&presence->arena, prefix, "restored", NULL);
    presence->started_ms = clock_epoch_ms();
    presence->epoch_offset_ms = presence->started_ms - clock_steady_ms();
    presence->pool = pool_new(parts.hub->loop, (PoolOptions){"restore", 1});

    struct timeval period = timeval_of_ms(BUSY_PERIOD_MS);
    presence->timer = event_new(parts.hub->loop, -1, EV_PERSIST, on_timer, presence);
    event_add(presence->timer, &period);
    event_active(presence->timer, EV_TIMEOUT, 0);
    return presence;
}

void presence_leave(Presence *presence) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "DEL %s", presence->report_key);
    queue_beat(presence, &pipeline);
    redis_async_send(presence->parts.fleet_script->redis, &pipeline, NULL, NULL);
}

void presence_free(Presence *presence) {
    pool_free(presence->pool);
    event_free(presence->timer);
    arena_clear(&presence->arena);
    free(presence->stamp);
    free(presence);
}

bool presence_is_known(const Presence *presence) {
    return presence->silence_end_ms != 0;
}

bool presence_has_seat(const Presence *presence) {
    return presence->seated;
}

void presence_hurry(Presence *presence) {
    presence->hurried = true;
    event_active(presence->timer, EV_TIMEOUT, 0);
}

int64_t presence_epoch_ms(const Presence *presence, int64_t steady_ms) {
    return steady_ms + presence->epoch_offset_ms;
}
