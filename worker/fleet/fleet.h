/*
 * One worker: the delivery state machine, and the parts that do its I/O. All of it belongs to one
 * event loop. A part handles its event, tells the state machine, and calls fleet_wake().
 */
#pragma once

#include <event2/event.h>

#include "common/kafka/wire.h"
#include "common/redis/async.h"
#include "worker/delivery/delivery.h"
#include "worker/fleet/ops/health.h"
#include "worker/fleet/ops/metrics.h"
#include "worker/run/executor.h"

typedef struct Fleet {
    const Settings *settings;
    char *name;
    struct event_base *loop;
    Delivery delivery;
    Health health;
    Metrics metrics;

    Executor *executor;
    Wire *wire;
    RedisAsync *redis;
    const char *lease_script;
    struct Intake *intake;       /* Job records in. */
    struct Presence *presence;   /* Its report in Redis. */
    struct Repeats *repeats;     /* First results, for repeated jobs. */
    struct Committer *committer; /* Results out. */
    struct Backlog *backlog;
    struct Endpoint *endpoint;

    struct event *step;
    struct event *next_phase;
    struct event *signals[2];
    bool joined; /* It has been ready once. */
    int exit_code;
} Fleet;

/* Checks the settings that need neither privilege nor a service. */
int fleet_check_settings(const Settings *settings, Error *error);

/* Starts the launcher and checks every service. Call it before any thread exists. */
int fleet_new(const Settings *settings, Fleet **out, Error *error);
/* Serves until it has drained, and returns the exit code. */
int fleet_run(Fleet *fleet);
/* Can wait long for a service that is away. */
void fleet_free(Fleet *fleet);
DEFINE_AUTO(Fleet, fleet_free)

/* Has the state machine step, once the events at hand are handled. */
void fleet_wake(Fleet *fleet);
/* Logs why the worker cannot go on, and drains it. */
void fleet_fail(Fleet *fleet, const char *cause);
/* NULL when the worker is ready. */
const char *fleet_why_unready(const Fleet *fleet);
/* Keeps jobs away from the brokers that the settings do not name. Takes over `cluster`. */
void fleet_protect_brokers(Fleet *fleet, const rd_kafka_metadata_t *cluster);
const char *fleet_topic(const Fleet *fleet, Lane lane);
