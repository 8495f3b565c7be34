#include "worker/fleet/fleet.h"

#include <event2/thread.h>
#include <signal.h>

#include "common/base/clock.h"
#include "worker/fleet/attempt.h"
#include "worker/fleet/ending.h"
#include "worker/fleet/kafka/backlog.h"
#include "worker/fleet/kafka/committer.h"
#include "worker/fleet/kafka/intake.h"
#include "worker/fleet/ops/endpoint.h"
#include "worker/fleet/ops/notify.h"
#include "worker/fleet/redis/lease.h"
#include "worker/fleet/redis/presence.h"
#include "worker/fleet/redis/repeat.h"

enum {
    HAND_BACK_MS = 2000, /* For killing jobs and committing the last results. */
    CLOSING_MS = 1000,   /* For parking what could not be committed. */
};

static void forget(UNUSED void *context, Ticket *ticket) {
    work_free(work_of(ticket));
}

static const DeliveryPorts ports = {
    .ask = lease_ask,
    .prepare = attempt_prepare,
    .admit = attempt_admit,
    .start = attempt_start,
    .stop = attempt_stop,
    .withdraw = attempt_withdraw,
    .conclude = ending_conclude,
    .commit = committer_commit,
    .published = ending_published,
    .load = committer_load,
    .forget = forget,
};

const char *fleet_topic(const Fleet *fleet, Lane lane) {
    const Topics *topics = wire_topics(fleet->wire);
    return lane == LANE_INTERACTIVE ? topics->interactive : topics->jobs;
}

void fleet_protect_brokers(Fleet *fleet, const rd_kafka_metadata_t *cluster) {
    for (int i = 0; i < cluster->broker_cnt; i++)
        executor_protect_service(fleet->executor, cluster->brokers[i].host, cluster->brokers[i].port);
    rd_kafka_metadata_destroy(cluster);
}

const char *fleet_why_unready(const Fleet *fleet) {
    if (fleet->delivery.phase != PHASE_SERVING)
        return "draining";
    if (fleet->health.lost[SERVICE_KAFKA])
        return "Kafka is away";
    if (fleet->health.lost[SERVICE_REDIS])
        return "Redis is away";
    return fleet->joined ? NULL : "joining the consumer group";
}

void fleet_wake(Fleet *fleet) {
    event_active(fleet->step, 0, 0);
}

static void on_step(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Fleet *fleet = context;
    Delivery *delivery = &fleet->delivery;
    int64_t wait_ms = delivery_step(delivery, clock_steady_ms());
    if (intake_read(fleet->intake))
        wait_ms = 0;
    if (wait_ms >= 0) {
        struct timeval wait = timeval_of_ms(wait_ms);
        evtimer_add(fleet->step, &wait);
    }
    if (!fleet->joined && delivery->loaded) {
        fleet->joined = true;
        log_write(LEVEL_INFO, LOG_FIELDS("worker", fleet->name, "version", MAYFLY_VERSION),
                  "ready, with %u slots", delivery->options.slots);
    }
    if (delivery->phase != PHASE_SERVING && delivery_is_idle(delivery))
        event_base_loopbreak(fleet->loop);
}

/* Stopping. Each phase lasts until no ticket is left, or for its time. */

static void enter_next_phase(Fleet *fleet) {
    const int64_t lengths_ms[] = {
        [PHASE_DRAINING] = fleet->settings->drain_timeout_ms,
        [PHASE_HANDING_BACK] = HAND_BACK_MS,
        [PHASE_CLOSING] = CLOSING_MS,
    };
    if (fleet->delivery.phase == PHASE_CLOSING) {
        event_base_loopbreak(fleet->loop);
        return;
    }
    Phase phase = fleet->delivery.phase + 1;
    size_t running = fleet->delivery.census.running;
    if (phase == PHASE_DRAINING) {
        notify_manager("STOPPING=1");
        log_info("draining: %zu running jobs have %s to finish", running,
                 duration_text(lengths_ms[phase]).text);
    } else if (phase == PHASE_HANDING_BACK) {
        log_info("handing back %zu running jobs", running);
    }
    delivery_enter(&fleet->delivery, phase);
    struct timeval length = timeval_of_ms(lengths_ms[phase]);
    evtimer_add(fleet->next_phase, &length);
    fleet_wake(fleet);
}

static void on_phase_over(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    enter_next_phase(context);
}

/* A second Ctrl-C cuts the drain short. SIGTERM does not, since supervisors may send it twice. */
static void on_signal(evutil_socket_t signal, UNUSED short what, void *context) {
    Fleet *fleet = context;
    Phase phase = fleet->delivery.phase;
    if (phase == PHASE_SERVING || (phase == PHASE_DRAINING && signal == SIGINT))
        enter_next_phase(fleet);
}

void fleet_fail(Fleet *fleet, const char *cause) {
    if (fleet->exit_code == 0)
        log_error("%s", cause);
    fleet->exit_code = 1;
    if (fleet->delivery.phase == PHASE_SERVING)
        enter_next_phase(fleet);
}

static void on_executor_broken(const char *cause, void *context) {
    fleet_fail(context, cause);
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
    if (evthread_use_pthreads() < 0 || !(fleet->loop = event_base_new()))
        return error_errno(error, "cannot make an event loop");
    fleet->step = evtimer_new(fleet->loop, on_step, fleet);
    fleet->next_phase = evtimer_new(fleet->loop, on_phase_over, fleet);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        fleet->signals[i] = evsignal_new(fleet->loop, signals[i], on_signal, fleet);
        evsignal_add(fleet->signals[i], NULL);
    }
    executor_attach(fleet->executor, fleet->loop, on_executor_broken, fleet);
    return 0;
}

static int start_redis(Fleet *fleet, Error *error) {
    AUTO(redis_free) Redis *redis = NULL;
    int r = redis_new(fleet->settings->redis, &redis, error);
    if (r < 0)
        return r;
    fleet->lease_script = lease_add_script(redis);
    fleet->presence = presence_new(fleet, redis);
    r = redis_connect(redis, error);
    return r < 0 ? r : redis_async_new(fleet->loop, TAKE(redis), &fleet->redis, error);
}

static int find_brokers(Fleet *fleet, rd_kafka_t *client, Error *error) {
    const rd_kafka_metadata_t *cluster;
    rd_kafka_resp_err_t code = rd_kafka_metadata(client, 0, NULL, &cluster, KAFKA_TIMEOUT_MS);
    if (code)
        return kafka_error(client, code, "list the brokers", error);
    fleet_protect_brokers(fleet, cluster);
    return 0;
}

static int start_kafka(Fleet *fleet, Error *error) {
    AUTO(producer_free) Producer *producer = NULL;
    int r = wire_new(fleet->settings, &fleet->wire, error);
    if (r >= 0)
        r = producer_new(fleet->settings, NULL, &producer, error);
    if (r >= 0)
        r = topics_check(wire_topics(fleet->wire), producer_client(producer), error);
    if (r >= 0)
        r = find_brokers(fleet, producer_client(producer), error);
    if (r >= 0)
        r = wire_announce(fleet->wire, WIRE_WRITES_RESULTS, producer, error);
    if (r >= 0)
        r = intake_new(fleet, &fleet->intake, error);
    if (r < 0)
        return r;
    fleet->committer = committer_new(fleet);
    fleet->repeats = repeats_new(fleet);
    fleet->backlog = backlog_new(fleet);
    return 0;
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
    delivery_init(&fleet->delivery, options, &ports, fleet);

    r = start_loop(fleet, error);
    if (r >= 0 && settings->listen)
        r = endpoint_new(fleet, &fleet->endpoint, error);
    if (r >= 0)
        r = start_redis(fleet, error);
    if (r >= 0)
        r = start_kafka(fleet, error);
    if (r >= 0)
        *out = TAKE(fleet);
    return r;
}

int fleet_run(Fleet *fleet) {
    notify_manager("READY=1");
    event_base_dispatch(fleet->loop);
    presence_leave(fleet->presence);
    log_info("stopped");
    return fleet->exit_code;
}

#define FREE_PART(destructor, part)                                                                \
    do {                                                                                           \
        if (part)                                                                                  \
            destructor(part);                                                                      \
    } while (0)

void fleet_free(Fleet *fleet) {
    /* The process may be cut short here, so what others would notice comes first. */
    if (fleet->executor && delivery_is_idle(&fleet->delivery))
        executor_free(TAKE(fleet->executor));
    if (fleet->intake)
        intake_leave(fleet->intake);
    FREE_PART(redis_async_free, fleet->redis);
    FREE_PART(committer_free, fleet->committer);
    FREE_PART(repeats_free, fleet->repeats);
    if (fleet->delivery.census.running) /* A run cannot be freed. Its jail dies with us. */
        return;
    delivery_clear(&fleet->delivery);
    FREE_PART(executor_free, fleet->executor);
    FREE_PART(backlog_free, fleet->backlog);
    FREE_PART(intake_free, fleet->intake);
    FREE_PART(wire_free, fleet->wire);
    FREE_PART(endpoint_free, fleet->endpoint);
    FREE_PART(presence_free, fleet->presence);
    FREE_PART(event_free, fleet->signals[0]);
    FREE_PART(event_free, fleet->signals[1]);
    FREE_PART(event_free, fleet->next_phase);
    FREE_PART(event_free, fleet->step);
    FREE_PART(event_base_free, fleet->loop);
    free(fleet->name);
    free(fleet);
}
