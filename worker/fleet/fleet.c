#include "worker/fleet/fleet.h"

#include <event2/thread.h>
#include <signal.h>

#include "common/base/clock.h"
#include "worker/fleet/ending.h"
#include "worker/fleet/kafka/committer.h"
#include "worker/fleet/kafka/intake.h"
#include "worker/fleet/kafka/watch.h"
#include "worker/fleet/ops/endpoint.h"
#include "worker/fleet/ops/notify.h"
#include "worker/fleet/redis/courier.h"
#include "worker/fleet/redis/indexer.h"
#include "worker/fleet/redis/lease.h"
#include "worker/fleet/redis/market.h"

enum {
    HAND_BACK_MS = 2000, /* For killing jobs and committing the last results. */
    EPISODE_WAIT_MS = 1000,
    CLOSING_MS = 1000, /* For parking what could not be committed. */
};

struct Fleet {
    const Settings *settings;
    char *name;
    Hub hub;
    Delivery delivery;
    WorkSite site;
    Executor *executor;
    Wire *wire;
    Notebook *notebook;
    Intake *intake;       /* Job records in. */
    Committer *committer; /* Results out. */
    LogWatch *watch;
    FleetScript script;
    Market *market;
    Presence *presence;
    Repeats *repeats;
    Endpoint *endpoint;
    Indexer *indexer;

    struct event *next_phase;
    struct event *signals[2];
    bool joined; /* It has been ready once. */
    bool failing;
    bool parked_late; /* It has parked a result while stopping. */
};

/* The ports: which part does what the state machines ask for. */

static bool accept_record(void *context, const Flow *span, const JobLetter *letter,
                          int64_t received_ms) {
    Fleet *fleet = context;
    Work *work = work_new(&fleet->site, letter, received_ms);
    if (work->attempts.queued.unreadable) {
        work_free(&fleet->site, work);
        return false;
    }
    work_own(&fleet->site, work, letter);
    if (!work->flaw)
        attempts_describe(&work->attempts, presence_epoch_ms(fleet->presence, received_ms),
                          received_ms);
    delivery_accept(&fleet->delivery, span, &work->entry, &work->attempts.queued);
    return true;
}

static bool is_audited(void *context, Place place, int64_t offset) {
    return committer_is_audited(((Fleet *)context)->committer, place, offset);
}

static void load(void *context, Mark *marks, size_t count) {
    Fleet *fleet = context;
    committer_load(fleet->committer, marks, count, intake_membership(fleet->intake));
}

static void commit(void *context, const Commit *transaction) {
    Fleet *fleet = context;
    committer_commit(fleet->committer, transaction, intake_membership(fleet->intake));
}

static void note(void *context, const Mark *marks, size_t count) {
    committer_note(((Fleet *)context)->committer, marks, count);
}

static void rejoin(void *context) {
    intake_rejoin(((Fleet *)context)->intake);
}

static void published(void *context, OwnerEntry *entry) {
    if (work_of_entry(entry)->session)
        indexer_note_session(((Fleet *)context)->indexer);
    ending_published(&((Fleet *)context)->hub, work_of_entry(entry));
}

static void ask(void *context, RunnerJob *job, LeaseRequest request) {
    Fleet *fleet = context;
    fleet->parked_late |= request == LEASE_PARK && fleet->delivery.runner.phase != PHASE_SERVING;
    lease_ask(&fleet->script, work_of(job), request);
}

static void take(void *context, const Take *request) {
    market_take(((Fleet *)context)->market, request);
}

static void conclude(void *context, RunnerJob *job, Conclusion conclusion) {
    Fleet *fleet = context;
    ending_conclude(&fleet->hub, fleet->repeats, work_of(job), conclusion);
}

static void forget(void *context, RunnerJob *job) {
    Fleet *fleet = context;
    if (job->peer)
        owner_drop(&fleet->delivery.owner, job->peer);
    work_free(&fleet->site, work_of(job));
}

/* What operators see. */

static void observe_attempt(void *context, Attempts *attempts, AttemptEvent event) {
    Hub *hub = context;
    const Work *work = work_of(&attempts->queued);
    if (event == ATTEMPT_STARTED) {
        metrics_observe(&hub->metrics, METRIC_QUEUE_TIME, attempts_queue_ms(attempts) * 1000);
        if (json_array_size(attempts->history))
            metrics_count(&hub->metrics, METRIC_RETRIES, 0);
        work_log(LEVEL_INFO, work, "started attempt %d", attempts->number);
    } else if (event == ATTEMPT_DISCARDED) {
        work_log(LEVEL_WARNING, work, "attempt %d gave no verdict: %s", attempts->number,
                 run_audit(attempts->run)->result->run.message);
    } else {
        RunReport report = run_report(attempts->run);
        if (report.program_started) {
            metrics_observe(&hub->metrics, METRIC_SETUP_TIME, report.setup_us);
            metrics_observe(&hub->metrics, METRIC_RUN_TIME, report.run_us);
        }
        hub_wake(hub);
    }
}

static const char *why_unready(void *context) {
    const Fleet *fleet = context;
    if (fleet->delivery.runner.phase != PHASE_SERVING)
        return "draining";
    if (fleet->hub.health.lost[SERVICE_KAFKA])
        return "Kafka is away";
    if (fleet->hub.health.lost[SERVICE_REDIS])
        return "Redis is away";
    if (fleet->failing)
        return "its jobs keep failing";
    if (!fleet->joined)
        return "joining the consumer group";
    return fleet->delivery.runner.cancellations_in_doubt ? "restoring cancellations" : NULL;
}

static void print_metrics(void *context, Buffer *text) {
    Fleet *fleet = context;
    Metrics *metrics = &fleet->hub.metrics;
    const Owner *owner = &fleet->delivery.owner;
    bool member = intake_is_member(fleet->intake);
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        metrics_set(metrics, METRIC_OFFERS, lane, (double)owner->census.waiting[lane]);
        metrics_set(metrics, METRIC_BACKLOG, lane,
                    member ? (double)log_watch_backlog(fleet->watch, (Lane)lane) : 0);
    }
    for (unsigned service = 0; service < SERVICE_COUNT; service++)
        metrics_set(metrics, METRIC_SERVICE_UP, service, !fleet->hub.health.lost[service]);
    metrics_set(metrics, METRIC_READ_AHEAD, 0, (double)owner->census.waiting_bytes);
    metrics_set(metrics, METRIC_FAILING, 0, fleet->failing);
    metrics_set(metrics, METRIC_SLOTS, 0, executor_slots(fleet->executor));
    metrics_set(metrics, METRIC_BUSY_SLOTS, 0, executor_busy_slots(fleet->executor));
    metrics_set(metrics, METRIC_PARTITIONS, 0, (double)owner->partition_count);
    metrics_set(metrics, METRIC_READY, 0, !why_unready(fleet));
    metrics_print(metrics, text);
}

/* Stopping. Each phase lasts until no job is left, or for its time. */

static void enter_next_phase(Fleet *fleet) {
    const int64_t lengths_ms[] = {
        [PHASE_DRAINING] = fleet->settings->drain_timeout_ms,
        [PHASE_HANDING_BACK] = HAND_BACK_MS,
        [PHASE_CLOSING] = CLOSING_MS,
    };
    if (fleet->delivery.runner.phase == PHASE_CLOSING) {
        event_base_loopbreak(fleet->hub.loop);
        return;
    }
    Phase phase = fleet->delivery.runner.phase + 1;
    size_t running = fleet->delivery.runner.census.running + fleet->delivery.runner.census.slotless;
    if (phase == PHASE_DRAINING) {
        notify_manager("STOPPING=1");
        log_info("draining: %zu running jobs have %s to finish", running,
                 duration_text(lengths_ms[phase]).text);
    } else if (phase == PHASE_HANDING_BACK) {
        log_info("handing back %zu running jobs", running);
    }
    delivery_enter(&fleet->delivery, phase);
    presence_hurry(fleet->presence);
    struct timeval length = timeval_of_ms(lengths_ms[phase]);
    evtimer_add(fleet->next_phase, &length);
    hub_wake(&fleet->hub);
}

static void on_phase_over(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Fleet *fleet = context;
    const Runner *runner = &fleet->delivery.runner;
    /* No other worker can take an episode over, so a drain waits for it. */
    if (runner->phase == PHASE_DRAINING && runner->census.slotless && !fleet->hub.failed) {
        notify_manager("EXTEND_TIMEOUT_USEC=30000000");
        struct timeval wait = timeval_of_ms(EPISODE_WAIT_MS);
        evtimer_add(fleet->next_phase, &wait);
    } else {
        enter_next_phase(fleet);
    }
}

/* A second Ctrl-C cuts the drain short. SIGTERM does not, since supervisors may send it twice. */
static void on_signal(evutil_socket_t signal, UNUSED short what, void *context) {
    Fleet *fleet = context;
    Phase phase = fleet->delivery.runner.phase;
    if (phase == PHASE_SERVING || (phase == PHASE_DRAINING && signal == SIGINT))
        enter_next_phase(fleet);
}

static void on_executor_broken(const char *cause, void *context) {
    hub_fail(context, cause);
}

/* Results that it parks as it stops need an owner, and it may be the last. */
static bool is_done(const Fleet *fleet) {
    bool must_collect = fleet->parked_late && intake_is_member(fleet->intake) &&
                        fleet->delivery.runner.phase < PHASE_CLOSING;
    return delivery_is_idle(&fleet->delivery) &&
           (!must_collect || owner_has_read_all(&fleet->delivery.owner));
}

static void watch_failures(Fleet *fleet) {
    bool failing = runner_is_failing(&fleet->delivery.runner);
    if (failing && !fleet->failing)
        log_error("%d jobs in a row failed here, so this worker takes only one now and then until "
                  "one succeeds; their warnings above have the cause",
                  RUNNER_FAILURES_MAX);
    else if (fleet->failing && !failing)
        log_warning("a job succeeded, so this worker takes jobs again");
    fleet->failing = failing;
}

static void on_step(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Fleet *fleet = context;
    const Runner *runner = &fleet->delivery.runner;
    if (fleet->hub.failed && runner->phase == PHASE_SERVING)
        enter_next_phase(fleet);
    bool seated = presence_has_seat(fleet->presence);
    intake_set_member(fleet->intake, seated);
    int64_t wait_ms = delivery_step(&fleet->delivery, clock_steady_ms());
    if (intake_read(fleet->intake))
        wait_ms = 0;
    if (wait_ms >= 0) {
        struct timeval wait = timeval_of_ms(wait_ms);
        evtimer_add(fleet->hub.step, &wait);
    }
    watch_failures(fleet);
    if (!fleet->joined && presence_is_known(fleet->presence) &&
        (fleet->delivery.owner.loaded || !seated)) {
        fleet->joined = true;
        log_write(LEVEL_INFO, LOG_FIELDS("worker", fleet->name, "version", MAYFLY_VERSION),
                  "ready, with %u slots", executor_slots(fleet->executor));
    }
    if (runner->phase != PHASE_SERVING && is_done(fleet))
        event_base_loopbreak(fleet->hub.loop);
}

/* Starting. */

static char *make_name(const Settings *settings) {
    char host[64] = "";
    if (settings->worker_name)
        return xstrdup(settings->worker_name);
    gethostname(host, sizeof host - 1);
    return xasprintf("%s-%.6s", host, random_id().hex);
}

static int start_loop(Fleet *fleet, Error *error) {
    static const int signals[] = {SIGTERM, SIGINT};
    if (evthread_use_pthreads() < 0 || !(fleet->hub.loop = event_base_new()))
        return error_errno(error, "cannot make an event loop");
    fleet->hub.step = evtimer_new(fleet->hub.loop, on_step, fleet);
    fleet->next_phase = evtimer_new(fleet->hub.loop, on_phase_over, fleet);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        fleet->signals[i] = evsignal_new(fleet->hub.loop, signals[i], on_signal, fleet);
        evsignal_add(fleet->signals[i], NULL);
    }
    executor_attach(fleet->executor, fleet->hub.loop, on_executor_broken, &fleet->hub);
    return 0;
}

static void protect_server(void *context, const char *host, int port) {
    executor_protect_service(context, host, port);
}

static int start_redis(Fleet *fleet, Error *error) {
    AUTO(redis_free) Redis *redis = NULL;
    int r = redis_new(fleet->settings->redis, &redis, error);
    if (r < 0)
        return r;
    redis_watch_servers(protect_server, fleet->executor);
    FleetScript *script = &fleet->script;
    *script = (FleetScript){fleet->settings, fleet_script_add(redis), random_id()};
    const char *report_script = presence_add_script(redis);
    r = redis_connect(redis, error);
    if (r >= 0)
        r = redis_async_new(fleet->hub.loop, TAKE(redis), &script->redis, error);
    if (r < 0)
        return r;
    fleet->presence = presence_new((PresenceParts){&fleet->hub, &fleet->delivery, fleet->settings,
                                                   fleet->name, report_script, script});
    return market_new((MarketParts){&fleet->site, script, fleet->presence}, &fleet->market, error);
}

static int start_kafka(Fleet *fleet, Error *error) {
    const Settings *settings = fleet->settings;
    Hub *hub = &fleet->hub;
    Owner *owner = &fleet->delivery.owner;
    AUTO(producer_free) Producer *producer = NULL;
    int r = wire_new(settings, &fleet->wire, error);
    if (r < 0)
        return r;
    fleet->site.wire = fleet->wire;
    const Topics *topics = wire_topics(fleet->wire);
    r = producer_new(settings, NULL, &producer, error);
    if (r >= 0)
        r = topics_check(topics, producer_client(producer), error);
    if (r >= 0)
        r = notebook_new(settings, topics, &fleet->notebook, error);
    if (r >= 0)
        r = wire_announce(fleet->wire, WIRE_WRITES_RESULTS, producer, error);
    if (r >= 0)
        r = intake_new(settings,
                       (IntakeParts){hub, owner, topics, accept_record, is_audited, fleet},
                       &fleet->intake, error);
    if (r < 0)
        return r;
    rd_kafka_t *consumer = intake_client(fleet->intake);
    fleet->committer = committer_new(
        (CommitterParts){hub, owner, settings, fleet->wire, consumer, fleet->notebook});
    fleet->repeats = repeats_new(hub->loop, settings, fleet->wire);
    LogWatchParts parts = {hub,          owner, topics, consumer, fleet->notebook, fleet->executor,
                           fleet->intake};
    return log_watch_new(parts, &fleet->watch, error);
}

int fleet_check_settings(const Settings *settings, Error *error) {
    AUTO(redis_free) Redis *redis = NULL;
    AUTO(wire_free) Wire *wire = NULL;
    int r = executor_check_settings(settings, error);
    if (r >= 0)
        r = redis_new(settings->redis, &redis, error);
    if (r >= 0)
        r = wire_new(settings, &wire, error);
    if (r >= 0)
        r = intake_check_settings(settings, error);
    return r < 0 ? r : endpoint_check_settings(settings, error);
}

int fleet_new(const Settings *settings, Fleet **out, Error *error) {
    AUTO(fleet_free) Fleet *fleet = xcalloc(1, sizeof *fleet);
    fleet->settings = settings;
    fleet->name = make_name(settings);
    int r = executor_new(&fleet->executor, settings, error);
    if (r < 0)
        return r;
    DeliveryOptions options = {
        .slots = executor_slots(fleet->executor),
        .lease_ms = settings->lease_ms,
        .read_ahead_bytes = (size_t)settings->read_ahead_bytes / LANE_COUNT,
    };
    delivery_init(&fleet->delivery, options,
                  (OwnerPorts){fleet, load, commit, note, rejoin, published},
                  (RunnerPorts){attempts_ports, fleet, ask, conclude, forget, take});
    fleet->site = (WorkSite){
        {fleet->executor, &fleet->delivery.runner, fleet->name, observe_attempt, &fleet->hub},
        &fleet->hub};

    r = start_loop(fleet, error);
    if (r >= 0 && settings->listen)
        r = endpoint_new(fleet->hub.loop, settings->listen,
                         (EndpointPorts){fleet, print_metrics, why_unready}, &fleet->endpoint,
                         error);
    if (r >= 0)
        r = start_redis(fleet, error);
    if (r >= 0)
        r = courier_new(settings, fleet->hub.loop, executor_switchboard(fleet->executor),
                        &fleet->hub.courier, error);
    if (r >= 0)
        r = start_kafka(fleet, error);
    if (r >= 0)
        *out = TAKE(fleet);
    return r;
}

int fleet_run(Fleet *fleet) {
    fleet->indexer = indexer_new(fleet->hub.loop, fleet->settings, wire_topics(fleet->wire));
    notify_manager("READY=1");
    event_base_dispatch(fleet->hub.loop);
    presence_leave(fleet->presence);
    market_leave(fleet->market);
    log_info("stopped");
    return fleet->hub.failed;
}

#define FREE_PART(destructor, part)                                                                \
    do {                                                                                           \
        if (part)                                                                                  \
            destructor(part);                                                                      \
    } while (0)

void fleet_free(Fleet *fleet) {
    /* The process may be cut short here, so what others would notice comes first. */
    redis_watch_servers(NULL, NULL);
    FREE_PART(courier_stop, fleet->hub.courier);
    const RunnerCensus *census = &fleet->delivery.runner.census;
    if (fleet->executor && !census->active)
        executor_free(TAKE(fleet->executor));
    if (fleet->intake)
        intake_leave(fleet->intake);
    FREE_PART(redis_async_free, fleet->script.redis);
    FREE_PART(market_free, fleet->market);
    FREE_PART(indexer_free, fleet->indexer);
    FREE_PART(committer_free, fleet->committer);
    FREE_PART(repeats_free, fleet->repeats);
    if (census->running || census->slotless) /* A run cannot be freed. Its jail dies with us. */
        return;
    FREE_PART(courier_free, fleet->hub.courier);
    delivery_clear(&fleet->delivery);
    FREE_PART(executor_free, fleet->executor);
    FREE_PART(log_watch_free, fleet->watch);
    FREE_PART(notebook_free, fleet->notebook);
    FREE_PART(intake_free, fleet->intake);
    FREE_PART(wire_free, fleet->wire);
    FREE_PART(endpoint_free, fleet->endpoint);
    FREE_PART(presence_free, fleet->presence);
    FREE_PART(event_free, fleet->signals[0]);
    FREE_PART(event_free, fleet->signals[1]);
    FREE_PART(event_free, fleet->next_phase);
    FREE_PART(event_free, fleet->hub.step);
    FREE_PART(event_base_free, fleet->hub.loop);
    free(fleet->name);
    free(fleet);
}
