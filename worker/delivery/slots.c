#include "worker/delivery/slots.h"

#include <sys/param.h>

enum {
    /* For jobs this short, a round trip to Redis would show, so some are taken ahead of a slot. */
    QUICK_MS = 50,
    QUICK_HALF_LIFE_MS = 25,
    AHEAD_MIN_JOBS = 8,
    UNFIT_AHEAD_JOBS = 2, /* One that waits for memory or CPUs, and one that may fill the gap. */
    POLL_MS = 1000,
    PROBATION_MS = 2000, /* It doubles with each further failure. */
    PROBATION_DOUBLINGS_MAX = 4,
};

/* What the prepared jobs that are left ask of the next take. */
typedef struct Lineup {
    const RunnerJob *unfit; /* The first. */
    size_t bystanders;      /* They wait to run alone, and others may pass them. */
    bool barred;            /* Nothing else may start. */
} Lineup;

/* A job that kills workers would take its neighbours' attempts with it, so its last is alone. */
static bool runs_alone(const RunnerJob *job) {
    return job->after_death && job->attempts + (job->state == RUNNER_PREPARED) == job->max_attempts;
}

static void count_running(RunnerCensus *census, const RunnerJob *job) {
    if (job->slotless && job->state == RUNNER_RUNNING) {
        census->slotless++;
        return;
    }
    if (census->running++ == 0 || job->since_ms < census->oldest_start_ms)
        census->oldest_start_ms = job->since_ms;
    census->running_alone |= runs_alone(job);
}

void slots_count(Runner *runner, RunnerJob *job) {
    RunnerCensus *census = &runner->census;
    Take *take = &runner->take;
    if (job->state < RUNNER_PREPARED) {
        /* The offers outlast their owner, but only an owner can publish what others run. */
        census->active +=
            job->asking ||
            (runner->redis_up && runner->phase < PHASE_HANDING_BACK &&
             (job->state == RUNNER_QUEUED || job->stale || job->state == RUNNER_ELSEWHERE));
        return;
    }
    census->active++;
    census->ahead[job->lane] += job->state == RUNNER_PREPARED;
    if (job->state == RUNNER_STARTING || job->state == RUNNER_RUNNING)
        count_running(census, job);
    if (job->state < RUNNER_CONCLUDING || job->heard.demand == DEMAND_PUBLISHED)
        return;
    if (job->occupying && !job->asking && take->ended_count < TAKE_ENDED_MAX)
        take->ended[take->ended_count++] = job;
    /* It stays alone until its result is safe, in Kafka or parked. */
    census->running_alone |= runs_alone(job);
    census->unpublished_bytes += job->said.result_bytes;
}

void slots_note_end(Runner *runner, const RunnerJob *job, RunOutcome outcome) {
    runner->quick_ends += runner->now_ms - job->since_ms < QUICK_MS;
    runner->starved = false; /* Its tenant may have been at its limit. */
    /* A job that has failed before says nothing against this worker. */
    if (outcome == OUTCOME_FAULT && (job->attempts == 1 || runner_is_failing(runner)))
        runner->failures++;
    if (outcome == OUTCOME_FINAL && runner_is_failing(runner))
        runner->paused_ms = 0;
    if (outcome == OUTCOME_FINAL)
        runner->failures = 0;
    if (outcome != OUTCOME_FAULT || !runner_is_failing(runner))
        return;
    unsigned doublings = MIN(runner->failures - RUNNER_FAILURES_MAX, PROBATION_DOUBLINGS_MAX);
    runner->paused_ms = runner->now_ms + ((int64_t)PROBATION_MS << doublings);
}

/* Starting. */

static void begin_attempt(Runner *runner, RunnerJob *job) {
    runner->census.ahead[job->lane]--;
    job->since_ms = runner->now_ms;

    /*
     * A harmless first attempt does not wait to be counted. If it kills the worker before the
     * count leaves, its lease expires, and whoever takes that over does wait.
     */
    bool count_first = job->has_network || job->attempts > 0 || job->taken_over ||
                       runner->now_ms - job->renewed_ms > runner->options.lease_ms / 2;
    job->attempts++;
    job->attempts_unsent = true;
    job->permitted = 0;
    if (count_first && runner_uses_leases(runner)) {
        job->count_ms = 0;
        runner_enter(runner, job, RUNNER_STARTING);
        if (!job->asking)
            runner_ask(runner, job, LEASE_KEEP);
    } else {
        if (runner->count_ms <= runner->now_ms && runner_uses_leases(runner))
            runner->count_ms = runner->now_ms + RUNNER_COUNT_DELAY_MS;
        job->count_ms = runner->count_ms;
        runner_start(runner, job);
    }
    count_running(&runner->census, job);
}

static void start_lane(Runner *runner, Lane lane, Lineup *lineup) {
    const RunnerCensus *census = &runner->census;
    for (RunnerJob *job = TAILQ_FIRST(&runner->prepared), *next; job; job = next) {
        next = TAILQ_NEXT(job, prepared_link);
        lineup->barred |= census->running_alone;
        if (job->lane != lane || lineup->barred)
            continue;
        if (runs_alone(job) && census->running) {
            /* Others may pass it only while a job that was there before it keeps it waiting. */
            lineup->barred = census->oldest_start_ms >= job->since_ms;
            lineup->bystanders = 1;
            continue;
        }
        if ((job->slotless || census->running < runner->options.slots) &&
            job->asking != LEASE_SPARE) {
            job->unfit = !runner->ports.attempts.admit(job, lineup->unfit);
            if (!job->unfit)
                begin_attempt(runner, job);
        }
        if (job->unfit && !lineup->unfit)
            lineup->unfit = job;
    }
    lineup->barred |= census->running_alone;
}

/* Taking. */

static size_t ahead_limit(Runner *runner, const Lineup *lineup) {
    int64_t halvings = (runner->now_ms - runner->faded_ms) / QUICK_HALF_LIFE_MS;
    runner->quick_ends >>= MIN(halvings, 31);
    runner->faded_ms += halvings * QUICK_HALF_LIFE_MS;
    size_t quick = MIN(runner->quick_ends, MAX(runner->options.slots, AHEAD_MIN_JOBS));
    return lineup->barred ? 0 : lineup->unfit ? MAX(quick, UNFIT_AHEAD_JOBS) : quick;
}

/* A job that waits here may have a slot elsewhere. */
static void give_back(Runner *runner, size_t limit) {
    size_t kept = 0;
    for (RunnerJob *job = TAILQ_FIRST(&runner->prepared), *next; job; job = next) {
        next = TAILQ_NEXT(job, prepared_link);
        if (runs_alone(job) || !runner_may_ask(runner, job))
            continue;
        if (kept++ >= limit && runner->now_ms - job->since_ms >= DELIVERY_RETRY_MS) {
            runner_withdraw(runner, job);
            runner_pass(runner, job, LEASE_RELEASE);
        } else if (job->unfit && (job->asked_ms < job->since_ms ||
                                  runner->now_ms - job->asked_ms >= DELIVERY_RETRY_MS)) {
            runner_ask(runner, job, LEASE_SPARE);
        }
    }
}

static size_t appetite(const Runner *runner, const Lineup *lineup, size_t limit) {
    const RunnerCensus *census = &runner->census;
    size_t held = census->ahead[LANE_BATCH] + census->ahead[LANE_INTERACTIVE];
    size_t free_slots = lineup->unfit ? 0 : runner->options.slots - census->running;
    if (runner_is_failing(runner))
        return !held && !census->running;
    held -= lineup->bystanders;
    /* Topping up only when half are used lets several jobs share a round trip. */
    if (held >= free_slots + limit || (!free_slots && held > limit / 2))
        return 0;
    return free_slots + limit - held;
}

static void take_offers(Runner *runner, const Lineup *lineup, size_t limit) {
    Take *take = &runner->take;
    const size_t *ahead = runner->census.ahead;
    if (take->pending || !runner->redis_up || runner->cancellations_in_doubt)
        return;
    bool willing = runner->phase == PHASE_SERVING && runner->now_ms >= runner->paused_ms;
    bool able = willing && !lineup->barred;
    bool due = runner->now_ms >= runner->poll_ms;
    size_t count = able ? appetite(runner, lineup, limit) : 0;
    if (runner->paused_ms > runner->now_ms)
        runner_wake_by(runner, runner->paused_ms);
    /* Its ended jobs are reported even so, since their tenant may be waiting for their places. */
    if (!runner->rung && !due && (runner->starved || (!count && (able || !take->ended_count)))) {
        runner_wake_by(runner, runner->poll_ms);
        return;
    }
    take->pending = true;
    take->count = count;
    /* An interactive job must not wait in Redis while batch jobs wait here. */
    take->interactive_count = MAX(count, able && ahead[LANE_BATCH] && !ahead[LANE_INTERACTIVE]);
    take->surveys = due && willing && !count && !runner_is_failing(runner);
    take->asked_ms = runner->now_ms;
    take->cancellations_seen = runner->cancellations;
    for (size_t i = 0; i < take->ended_count; i++)
        take->ended[i]->occupying = false;
    runner->rung = false;
    runner->starved = count > 0; /* Until the answer, or the end of a job, says otherwise. */
    if (due || count)
        runner->poll_ms = runner->now_ms + POLL_MS;
    runner->ports.take(runner->ports.context, take);
}

void slots_fill(Runner *runner) {
    Lineup lineup = {.barred = runner->census.unpublished_bytes >= DELIVERY_UNPUBLISHED_MAX_BYTES ||
                               (runner_uses_leases(runner) && !runner->redis_up)};
    start_lane(runner, LANE_INTERACTIVE, &lineup);
    start_lane(runner, LANE_BATCH, &lineup);
    if (!runner_uses_leases(runner))
        return;
    size_t limit = ahead_limit(runner, &lineup);
    give_back(runner, limit);
    take_offers(runner, &lineup, limit);
}
