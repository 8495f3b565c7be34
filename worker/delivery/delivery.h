/*
 * A worker's owner and runner, which pass their words to each other by hand. Neither knows of the
 * other. Whatever passes between workers goes through Redis, and so through their runners.
 */
#pragma once

#include "worker/delivery/reading.h"
#include "worker/delivery/runner.h"

typedef struct Delivery {
    Owner owner;
    Runner runner;
} Delivery;

typedef struct DeliveryOptions {
    unsigned slots;
    int64_t lease_ms;
    size_t read_ahead_bytes; /* For each lane. */
} DeliveryOptions;

/* The runner's `forget` port must call owner_drop() for the job's peer, if it has one. */
void delivery_init(Delivery *delivery, DeliveryOptions options, OwnerPorts owner,
                   RunnerPorts runner);
void delivery_clear(Delivery *delivery);

/* After READING_TAKE: gives the record to both, as each other's peers. */
void delivery_accept(Delivery *delivery, const Flow *span, OwnerEntry *entry, RunnerJob *job);
/* Steps both. Returns the milliseconds until it has to be called again without an event, or -1. */
int64_t delivery_step(Delivery *delivery, int64_t now_ms);
void delivery_enter(Delivery *delivery, Phase phase);
/* Whether a worker that is stopping has nothing left to do. Its offers stay in Redis. */
bool delivery_is_idle(const Delivery *delivery);
