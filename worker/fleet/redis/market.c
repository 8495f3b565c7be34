#include "worker/fleet/redis/market.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/redis/board.h"
#include "worker/fleet/redis/lease.h"

enum {
    NEWS_WAIT_S = 2, /* Below REDIS_TIMEOUT_MS. */
    NEWS_MAX_ITEMS = 1024,
    /* A schema that was looked up in vain this recently counts as unknown here. */
    LOOKUP_MEMORY_MS = 1000,
};

/* A job that other workers have refused. */
typedef struct DisputedJob {
    const char *needs;
    Bytes record;
    bool refused;
} DisputedJob;

struct Market {
    MarketParts parts;
    RandomId token; /* Of the leases of the take that is under way. */
    RedisAsync *inbox;
    char *inbox_key;
    struct event *listen;

    Pool *pool;
    Arena arena; /* These two are the thread's while there are any. */
    LIST(DisputedJob) disputed;
};

static Runner *runner_of(const Market *market) {
    return market->parts.site->attempts.runner;
}

/* Surveys. */

static void judge(void *context) {
    Market *market = context;
    const WorkSite *site = market->parts.site;
    FOR_EACH (sample, market->disputed) {
        AUTO(job_free) Job *job = NULL;
        Error error;
        int r = wire_decode_job(site->wire, sample->record, WIRE_WAIT, &job, &error);
        sample->refused = r != -EAGAIN && (r < 0 || job_validate(job, &error) < 0 ||
                                           executor_lacks(site->attempts.executor, job));
    }
}

static void on_judged(void *context) {
    Market *market = context;
    FOR_EACH (sample, market->disputed) {
        if (!sample->refused)
            continue;
        ScriptCall call = script_call(market->parts.script, "vote");
        script_add_text(&call, sample->needs);
        script_send(market->parts.script, &call, NULL, NULL);
    }
    arena_clear(&market->arena);
    market->disputed = (__typeof__(market->disputed)){0};
}

static void survey(Market *market, const redisReply *samples) {
    if (market->disputed.count || !samples->elements)
        return;
    for (size_t i = 0; i < samples->elements; i++) {
        DisputedJob sample = {
            arena_bytes(&market->arena, script_text_at(samples->element[i], 0)).data,
            arena_bytes(&market->arena, script_text_at(samples->element[i], 1))};
        *LIST_ADD(&market->arena, &market->disputed) = sample;
    }
    pool_submit(market->pool, judge, on_judged, market);
}

/* Taking. */

/* Its key and its batch's header matter only if the record cannot be decoded. */
static Work *add_foreign(Market *market, const redisReply *taken) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes name = script_text_at(taken, 0), identity = script_text_at(taken, 1);
    const char *stamp = strrchr(name.data, ':');
    Source source = {0};
    board_position_parse((Bytes){name.data, (size_t)(stamp - name.data)}, &arena, &source);
    JobLetter letter = {source.topic,
                        (int32_t)source.partition,
                        source.offset,
                        strtoll(stamp + 1, NULL, 10),
                        .value = script_text_at(taken, 4),
                        .batch = script_text_at(taken, 2)};
    letter.key = bytes_of(strchr(identity.data, ':') + letter.batch.size + 2);

    int64_t now_ms = clock_steady_ms();
    Work *work = work_new(market->parts.site, &letter, now_ms - LOOKUP_MEMORY_MS);
    work->identity = arena_bytes(&work->arena, identity).data;
    work->share = arena_bytes(&work->arena, script_text_at(taken, 3)).data;
    if (!work->flaw)
        attempts_describe(&work->attempts, presence_epoch_ms(market->parts.presence, now_ms),
                          now_ms);
    work->attempts.queued.heard.demand = DEMAND_FOREIGN;
    runner_add(runner_of(market), &work->attempts.queued);
    return work;
}

static void on_taken(void *context, const RedisReplies *replies, const Error *error) {
    Market *market = context;
    Hub *hub = market->parts.site->hub;
    hub_wake(hub);
    if (!replies)
        health_failed(&hub->health, SERVICE_REDIS, error->text);
    if (!replies || !replies->items[0]->elements) {
        runner_took(runner_of(market), -1);
        return;
    }
    const redisReply *jobs = replies->items[0]->element[0];
    for (size_t i = 0; i < jobs->elements; i++) {
        const redisReply *taken = jobs->element[i];
        Work *work = work_find(market->parts.site, script_text_at(taken, 0).data);
        if (!work || !runner_can_adopt(&work->attempts.queued))
            work = add_foreign(market, taken);
        work->token = market->token;
        runner_granted(runner_of(market), &work->attempts.queued,
                       lease_read_grant(work, taken->element[5]));
    }
    runner_took(runner_of(market), (int)jobs->elements);
    survey(market, replies->items[0]->element[1]);
}

void market_take(Market *market, const Take *take) {
    ScriptCall call = script_call(market->parts.script, "take");
    market->token = random_id();
    script_add_text(&call, market->token.hex);
    script_add_number(&call, (int64_t)take->count);
    script_add_number(&call, (int64_t)take->interactive_count);
    script_add_number(&call, take->surveys);
    for (size_t i = 0; i < take->ended_count; i++) {
        const Work *work = work_of(take->ended[i]);
        script_add_text(&call, arena_printf(&call.arena, "%s%s", work->share, work->name));
    }
    script_send(market->parts.script, &call, on_taken, market);
}

/* News. */

static void hear(Market *market, const char *news) {
    char *name;
    int attempts = (int)strtol(news, &name, 10);
    Work *work = *name == ' ' ? work_find(market->parts.site, name + 1) : NULL;
    runner_of(market)->rung |= *news == '!';
    if (work)
        runner_heard_of(runner_of(market), &work->attempts.queued, attempts);
}

static void on_news(void *context, const RedisReplies *replies, UNUSED const Error *error) {
    Market *market = context;
    if (!replies) { /* Presence reports the outage, and the runner asks for what it missed. */
        struct timeval pause = timeval_of_ms(DELIVERY_RETRY_MS);
        evtimer_add(market->listen, &pause);
        return;
    }
    if (replies->items[0]->elements)
        hear(market, script_text_at(replies->items[0], 1).data);
    for (size_t i = 0; i < replies->items[1]->elements; i++)
        hear(market, script_text_at(replies->items[1], i).data);
    hub_wake(market->parts.site->hub);
    event_active(market->listen, EV_TIMEOUT, 0);
}

static void on_listen(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Market *market = context;
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "BLPOP %s %d", market->inbox_key, NEWS_WAIT_S);
    redis_pipeline_add(&pipeline, "LPOP %s %d", market->inbox_key, NEWS_MAX_ITEMS);
    redis_async_send(market->inbox, &pipeline, on_news, market);
}

int market_new(MarketParts parts, Market **out, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    const Settings *settings = parts.script->settings;
    struct event_base *loop = parts.site->hub->loop;
    Redis *redis = NULL;
    RedisAsync *inbox = NULL;
    int r = redis_new(settings->redis, &redis, error);
    if (r < 0 || (r = redis_async_new(loop, redis, &inbox, error)) < 0)
        return r;
    Market *market = *out = xcalloc(1, sizeof *market);
    *market = (Market){parts, .inbox = inbox, .pool = pool_new(loop, (PoolOptions){"survey", 1})};
    market->inbox_key =
        xstrdup(board_key(&arena, settings->topic_prefix, "news", parts.script->worker.hex));
    market->listen = evtimer_new(loop, on_listen, market);
    event_active(market->listen, EV_TIMEOUT, 0);
    return 0;
}

void market_leave(Market *market) {
    pool_free(TAKE(market->pool));
    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "RPUSH %s !", market->inbox_key);
    redis_pipeline_add(&pipeline, "EXPIRE %s %d", market->inbox_key, NEWS_WAIT_S);
    redis_async_send(market->parts.script->redis, &pipeline, NULL, NULL);
}

void market_free(Market *market) {
    if (market->pool)
        pool_free(market->pool);
    redis_async_free(market->inbox);
    event_free(market->listen);
    arena_clear(&market->arena);
    free(market->inbox_key);
    free(market);
}
