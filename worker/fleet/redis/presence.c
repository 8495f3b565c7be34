#include "worker/fleet/redis/presence.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "worker/fleet/work.h"

enum {
    BUSY_PERIOD_MS = 200, /* Bounds how long a cancelled job runs on. */
    IDLE_PERIOD_MS = 1000,
    REPORT_LIFE_MS = 5000,
    CLOCK_TRIP_MAX_MS = 250, /* A slower round trip says too little about the time. */
};

/* KEYS: the workers, the report, the cancel stamp. ARGV: the name, the report, its life. */
static const char script[] = "local time = redis.call('TIME')\n"
                             "local now = time[1] * 1000 + math.floor(time[2] / 1000)\n"
                             "redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])\n"
                             "redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])\n"
                             "redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)\n"
                             "redis.call('PEXPIRE', KEYS[1], ARGV[3])\n"
                             "return {now, redis.call('GET', KEYS[3]) or ''}\n";

struct Presence {
    Fleet *fleet;
    Arena arena;
    const char *digest;
    const char *workers_key;
    const char *report_key;
    const char *stamp_key;
    struct event *timer;
    int64_t started_ms;

    bool calling;
    int64_t called_ms;
    bool reported_idle;
    char *stamp;
    int64_t epoch_offset_ms; /* Redis's clock less the steady one. */
};

static char *make_report(const Presence *presence) {
    const Fleet *fleet = presence->fleet;
    const Delivery *delivery = &fleet->delivery;
    json_t *running = json_array();
    const Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link) {
        const Work *work = work_of(ticket);
        if (ticket->state == TICKET_RUNNING)
            json_array_append_new(running, json_pack("{ss ss? si sI}", "id", work->id, "batch",
                                                     work->batch, "attempt", work->attempt,
                                                     "started_ms", (json_int_t)work->started_ms));
    }
    const LaneCensus *lanes = delivery->census.lanes;
    json_auto_t *report = json_pack(
        "{ss ss si si si sb sI so}", "name", fleet->name, "version", MAYFLY_VERSION, "slots",
        (int)delivery->options.slots, "partitions", (int)delivery->partition_count, "waiting",
        (int)(lanes[LANE_BATCH].waiting + lanes[LANE_INTERACTIVE].waiting), "draining",
        delivery->phase != PHASE_SERVING, "started_ms", (json_int_t)presence->started_ms, "running",
        running);
    return report ? json_dumps(report, JSON_COMPACT) : xstrdup("{}");
}

static void on_reply(void *context, const RedisReplies *replies, const Error *error) {
    Presence *presence = context;
    Fleet *fleet = presence->fleet;
    presence->calling = false;
    delivery_set_redis_up(&fleet->delivery, replies != NULL);
    if (!replies) {
        health_failed(&fleet->health, SERVICE_REDIS, error->text);
        return;
    }
    health_answered(&fleet->health, SERVICE_REDIS);
    redisReply **items = replies->items[0]->element;
    if (clock_steady_ms() - presence->called_ms <= CLOCK_TRIP_MAX_MS)
        presence->epoch_offset_ms = items[0]->integer - clock_steady_ms();
    if (items[1]->len && !text_equal(items[1]->str, presence->stamp)) {
        free(presence->stamp);
        presence->stamp = xstrdup(items[1]->str);
        delivery_recheck(&fleet->delivery);
    }
    fleet_wake(fleet);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Presence *presence = context;
    Fleet *fleet = presence->fleet;
    bool idle = delivery_is_idle(&fleet->delivery) && !fleet_why_unready(fleet);
    int64_t now_ms = clock_steady_ms();
    if (presence->calling ||
        (idle && presence->reported_idle && now_ms - presence->called_ms < IDLE_PERIOD_MS))
        return;
    presence->calling = true;
    presence->called_ms = now_ms;
    presence->reported_idle = idle;

    AUTO(free) char *report = make_report(presence);
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "EVALSHA %s 3 %s %s %s %s %s %d", presence->digest,
                       presence->workers_key, presence->report_key, presence->stamp_key,
                       fleet->name, report, REPORT_LIFE_MS);
    redis_async_send(fleet->redis, &pipeline, on_reply, presence);
}

Presence *presence_new(Fleet *fleet, Redis *redis) {
    const char *prefix = fleet->settings->topic_prefix;
    Presence *presence = xcalloc(1, sizeof *presence);
    presence->fleet = fleet;
    presence->digest = redis_add_script(redis, script);
    presence->workers_key = board_key(&presence->arena, prefix, "workers", NULL);
    presence->report_key = board_key(&presence->arena, prefix, "worker", fleet->name);
    presence->stamp_key = board_key(&presence->arena, prefix, "cancel-stamp", NULL);
    presence->started_ms = clock_epoch_ms();
    presence->epoch_offset_ms = presence->started_ms - clock_steady_ms();

    struct timeval period = timeval_of_ms(BUSY_PERIOD_MS);
    presence->timer = event_new(fleet->loop, -1, EV_PERSIST, on_timer, presence);
    event_add(presence->timer, &period);
    event_active(presence->timer, EV_TIMEOUT, 0);
    return presence;
}

void presence_leave(Presence *presence) {
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "DEL %s", presence->report_key);
    redis_async_send(presence->fleet->redis, &pipeline, NULL, NULL);
}

void presence_free(Presence *presence) {
    event_free(presence->timer);
    arena_clear(&presence->arena);
    free(presence->stamp);
    free(presence);
}

int64_t presence_steady_ms(const Presence *presence, int64_t epoch_ms) {
    int64_t steady_ms;
    if (__builtin_sub_overflow(epoch_ms, presence->epoch_offset_ms, &steady_ms))
        return epoch_ms;
    return steady_ms;
}
