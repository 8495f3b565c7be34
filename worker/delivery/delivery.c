#include "worker/delivery/delivery.h"

#include <sys/param.h>

static void tell_runner(OwnerEntry *entry) {
    ((RunnerJob *)entry->peer)->heard = entry->said;
}

static void tell_owner(RunnerJob *job) {
    ((OwnerEntry *)job->peer)->heard = job->said;
}

void delivery_init(Delivery *delivery, DeliveryOptions options, OwnerPorts owner,
                   RunnerPorts runner) {
    size_t ahead = runner_ahead_max(options.slots);
    owner_init(&delivery->owner, (OwnerOptions){ahead, options.read_ahead_bytes, tell_runner},
               owner);
    runner_init(&delivery->runner, (RunnerOptions){options.slots, options.lease_ms, tell_owner},
                runner);
}

void delivery_clear(Delivery *delivery) {
    runner_clear(&delivery->runner);
    owner_clear(&delivery->owner);
}

void delivery_accept(Delivery *delivery, OwnerEntry *entry, RunnerJob *job) {
    entry->peer = job;
    job->peer = entry;
    owner_accept(&delivery->owner, entry);
    tell_runner(entry);
    runner_add(&delivery->runner, job);
}

int64_t delivery_step(Delivery *delivery, int64_t now_ms) {
    int64_t runner_ms = runner_step(&delivery->runner, now_ms);
    int64_t owner_ms = owner_step(&delivery->owner, now_ms);
    int64_t wake_ms = MIN(runner_ms, owner_ms);
    return wake_ms == INT64_MAX ? -1 : wake_ms - now_ms;
}

void delivery_enter(Delivery *delivery, Phase phase) {
    delivery->owner.phase = delivery->runner.phase = phase;
    if (phase == PHASE_CLOSING)
        owner_revoke(&delivery->owner);
}
