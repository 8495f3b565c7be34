/*
 * Asks Kafka now and then about the job topics: where they end, and whether each is still the log
 * that its ledger describes. That also shows whether Kafka is there, and which brokers it has.
 */
#pragma once

#include "common/kafka/notebook.h"
#include "worker/delivery/owner.h"
#include "worker/fleet/hub.h"
#include "worker/fleet/kafka/intake.h"
#include "worker/run/executor.h"

typedef struct LogWatch LogWatch;

typedef struct LogWatchParts {
    Hub *hub;
    Owner *owner;
    const Topics *topics;
    rd_kafka_t *consumer;
    Notebook *notebook;
    Executor *executor; /* Keeps jobs away from the brokers that the settings do not name. */
    const Intake *intake;
} LogWatchParts;

/* Waits for the first list of brokers. */
int log_watch_new(LogWatchParts parts, LogWatch **out, Error *error);
void log_watch_free(LogWatch *watch);

/* Records without a result in the lane's partitions that this worker owns. */
int64_t log_watch_backlog(LogWatch *watch, Lane lane);
