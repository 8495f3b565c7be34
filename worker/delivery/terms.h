/*
 * All that a partition's owner and the runner beside it tell each other about one job. Each word is
 * a plain value that replaces the one before it. The runner speaks for other workers too, since it
 * is the one that hears from Redis.
 */
#pragma once

#include "common/kafka/mark.h"

enum {
    DELIVERY_TICK_MS = 100,  /* A machine that has jobs steps at least this often. */
    DELIVERY_RETRY_MS = 200, /* The pause after anything that failed or was busy. */
    /* With more results than this unpublished, no job is read or started. */
    DELIVERY_UNPUBLISHED_MAX_BYTES = 32 << 20,
};

/* How far a worker is in stopping. Phases only advance. */
typedef enum Phase {
    PHASE_SERVING,
    PHASE_DRAINING,     /* Start nothing more. */
    PHASE_HANDING_BACK, /* Stop what runs. */
    PHASE_CLOSING,      /* Give up on Kafka, and park the results that are left. */
} Phase;

typedef enum Demand {
    DEMAND_WANTED,
    DEMAND_FOREIGN, /* It is not this owner's, or not since a rebalance. Its result is parked. */
    DEMAND_COMMITTING,
    DEMAND_PUBLISHED,
} Demand;

typedef struct OwnerWord {
    Demand demand;
    int noted_attempts; /* The count that Kafka holds, or -1 while it is changing. */
} OwnerWord;

typedef enum JobStage {
    STAGE_WAITING,
    STAGE_BLOCKED,  /* It waits for more than a slot: for a fit worker, or for its identity. */
    STAGE_STARTING, /* It has a slot, and starts once its attempt is noted. */
    STAGE_UNDER_WAY,
    STAGE_FINISHED,
    STAGE_LEAVING,
} JobStage;

typedef struct RunnerWord {
    JobStage stage;
    int attempts; /* With the one that is starting or running. */
    /* Once it has finished: */
    size_t result_bytes;
    int64_t waited_ms; /* For its slot. */
    bool urgent;       /* Somebody waits for the result, or a crash would lose it for good. */
} RunnerWord;
