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
    owner_init(&delivery->owner, (OwnerOptions){options.read_ahead_bytes, tell_runner}, owner);
    runner_init(&delivery->runner, (RunnerOptions){options.slots, options.lease_ms, tell_owner},
                runner);
}

void delivery_clear(Delivery *delivery) {
    runner_clear(&delivery->runner);
    owner_clear(&delivery->owner);
}

void delivery_accept(Delivery *delivery, const Flow *span, OwnerEntry *entry, RunnerJob *job) {
    entry->peer = job;
    job->peer = entry;
    owner_accept(&delivery->owner, span, entry);
    tell_runner(entry);
    runner_add(&delivery->runner, job);
    delivery->runner.census.active += delivery->runner.redis_up;
}

int64_t delivery_step(Delivery *delivery, int64_t now_ms) {
    int64_t runner_ms = runner_step(&delivery->runner, now_ms);
    int64_t owner_ms = owner_step(&delivery->owner, now_ms);
    int64_t wake_ms = MIN(runner_ms, owner_ms);
    return wake_ms == INT64_MAX ? -1 : wake_ms - now_ms;
}

void delivery_enter(Delivery *delivery, Phase phase) {
    delivery->runner.phase = phase;
    delivery->owner.closing = phase == PHASE_CLOSING;
    if (phase == PHASE_CLOSING)
        owner_revoke(&delivery->owner);
}

bool delivery_is_idle(const Delivery *delivery) {
    const Runner *runner = &delivery->runner;
    return !runner->census.active && !(runner->take.pending && runner->take.interactive_count) &&
           owner_has_noted_all(&delivery->owner);
}
