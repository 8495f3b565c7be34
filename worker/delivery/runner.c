#include "worker/delivery/runner.h"

#include <assert.h>
#include <sys/param.h>

enum {
    AHEAD_MIN_JOBS = 8,
    FALSE_STARTS_MAX = 2, /* Set-up failures that a job with network access is not charged for. */
};

static const struct {
    JobStage stage;
    bool unstarted;
    bool prepared; /* It has an attempt that has not started. */
} states[] = {
    [RUNNER_QUEUED] = {STAGE_WAITING, true},
    [RUNNER_BLOCKED] = {STAGE_BLOCKED, true},
    [RUNNER_PREPARED] = {STAGE_WAITING, true, true},
    [RUNNER_STARTING] = {STAGE_STARTING, true, true},
    [RUNNER_RUNNING] = {STAGE_UNDER_WAY},
    [RUNNER_CONCLUDING] = {STAGE_UNDER_WAY},
    [RUNNER_FINISHED] = {STAGE_FINISHED},
    [RUNNER_LEAVING] = {STAGE_LEAVING},
};

void runner_init(Runner *runner, RunnerOptions options, RunnerPorts ports) {
    *runner = (Runner){.options = options, .ports = ports};
    TAILQ_INIT(&runner->jobs);
}

static void forget(Runner *runner, RunnerJob *job) {
    TAILQ_REMOVE(&runner->jobs, job, link);
    runner->ports.forget(runner->ports.context, job);
}

void runner_clear(Runner *runner) {
    for (RunnerJob *job = TAILQ_FIRST(&runner->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        forget(runner, job);
    }
}

size_t runner_ahead_max(unsigned slots) {
    return MAX(slots, AHEAD_MIN_JOBS);
}

void runner_add(Runner *runner, RunnerJob *job) {
    job->attempts = job->heard.noted_attempts;
    TAILQ_INSERT_TAIL(&runner->jobs, job, link);
}

static bool uses_leases(const Runner *runner) {
    return runner->ports.ask != NULL;
}

static bool is_late(const Runner *runner, const RunnerJob *job) {
    return job->deadline_ms.set && runner->now_ms >= job->deadline_ms.value;
}

static bool is_homeless(const RunnerJob *job) {
    return job->heard.demand == DEMAND_IN_DOUBT || job->heard.demand == DEMAND_UNWANTED;
}

static bool may_ask(const Runner *runner, const RunnerJob *job) {
    return uses_leases(runner) && !job->asking && runner->now_ms >= job->retry_ms;
}

static void ask(Runner *runner, RunnerJob *job, LeaseRequest request) {
    job->asking = request;
    job->asked_ms = runner->now_ms;
    job->cancellations_seen = runner->cancellations;
    job->attempts_unsent &= request != LEASE_KEEP;
    runner->ports.ask(runner->ports.context, job, request);
}

/* Changes of state. */

static void enter(Runner *runner, RunnerJob *job, RunnerState state) {
    job->state = state;
    job->said.stage = states[state].stage;
    job->said.attempts = job->attempts;
    if (runner->options.tell)
        runner->options.tell(job);
}

static void conclude(Runner *runner, RunnerJob *job, Conclusion conclusion) {
    enter(runner, job, RUNNER_CONCLUDING);
    runner->ports.conclude(runner->ports.context, job, conclusion);
}

void runner_concluded(Runner *runner, RunnerJob *job, size_t result_bytes) {
    assert(job->state == RUNNER_CONCLUDING);
    job->said.result_bytes = result_bytes;
    job->said.waited_ms = job->since_ms - job->received_ms;
    job->said.urgent = job->cancelled || job->has_network || job->attempts >= job->max_attempts;
    enter(runner, job, RUNNER_FINISHED);
}

static void prepare(Runner *runner, RunnerJob *job) {
    job->since_ms = runner->now_ms;
    enter(runner, job, RUNNER_PREPARED);
    if (!runner->ports.attempts.prepare(job))
        conclude(runner, job, CONCLUSION_RUN);
}

/* Takes back an attempt that has not started. */
static void withdraw(Runner *runner, RunnerJob *job, RunnerState next) {
    job->attempts -= job->state == RUNNER_STARTING;
    if (states[job->state].prepared)
        runner->ports.attempts.withdraw(job);
    enter(runner, job, next);
}

static void start(Runner *runner, RunnerJob *job) {
    enter(runner, job, RUNNER_RUNNING);
    runner->ports.attempts.start(job);
}

/* Events. */

static void claim_answered(Runner *runner, RunnerJob *job, LeaseAnswer answer) {
    if (answer.kind == ANSWER_DONE || answer.kind == ANSWER_PARKED) {
        job->leased = true;
        if (answer.attempts >= 0)
            job->attempts = answer.attempts;
        /* Kafka's count does not say how the attempts ended. */
        job->after_death = answer.attempts >= 0 ? answer.after_death : job->attempts > 0;
        job->taken_over = answer.taken_over;
    }
    if (job->state == RUNNER_LEAVING)
        return;
    if (answer.kind == ANSWER_BUSY) {
        enter(runner, job, RUNNER_BLOCKED);
        job->retry_ms = runner->now_ms + DELIVERY_RETRY_MS;
    } else if (answer.kind == ANSWER_PARKED) {
        conclude(runner, job, CONCLUSION_PARKED);
    } else if (answer.kind == ANSWER_REPEATED) {
        conclude(runner, job, CONCLUSION_REPEATED);
    } else if (job->attempts >= job->max_attempts) {
        conclude(runner, job, CONCLUSION_EXHAUSTED);
    } else {
        prepare(runner, job);
    }
}

void runner_answered(Runner *runner, RunnerJob *job, LeaseAnswer answer) {
    LeaseRequest request = job->asking;
    job->asking = LEASE_NOTHING;
    runner->redis_up = answer.kind != ANSWER_FAILED;
    runner->cancellations_in_doubt |= answer.kind == ANSWER_FAILED;
    bool parting = request == LEASE_RELEASE || request == LEASE_SETTLE;
    /* A worker that is stopping does not wait for Redis to come back: leases expire. */
    if (answer.kind == ANSWER_FAILED && !(parting && runner->phase != PHASE_SERVING)) {
        job->retry_ms = runner->now_ms + DELIVERY_RETRY_MS;
        job->attempts_unsent |= request == LEASE_KEEP;
        job->cancellations_seen = 0;
        return;
    }
    job->cancelled |= answer.cancelled;
    if (request == LEASE_CLAIM || request == LEASE_KEEP)
        job->renewed_ms = job->asked_ms;
    if (request == LEASE_CLAIM)
        claim_answered(runner, job, answer);
    else if (request == LEASE_KEEP)
        job->leased = answer.kind == ANSWER_DONE;
    else if (request != LEASE_CHECK)
        job->leased = false;
    if (request == LEASE_SETTLE)
        enter(runner, job, RUNNER_LEAVING);
}

void runner_run_ended(Runner *runner, RunnerJob *job, RunOutcome outcome, bool program_started) {
    assert(job->state == RUNNER_RUNNING);
    bool handed_back = outcome != OUTCOME_FINAL && job->stop == STOP_HAND_BACK;
    bool effects_may_last = job->has_network && program_started;
    job->stop = STOP_NONE;
    if (handed_back && !effects_may_last)
        job->attempts--;
    else if (outcome == OUTCOME_FAULT && job->has_network && !program_started)
        job->attempts -= job->false_starts++ < FALSE_STARTS_MAX;

    if (!handed_back && (outcome != OUTCOME_FAULT || job->attempts >= job->max_attempts)) {
        conclude(runner, job, CONCLUSION_RUN);
        return;
    }
    /* The next claim finds the lease ours, with this count, or someone else's. */
    runner->ports.attempts.withdraw(job);
    enter(runner, job, RUNNER_QUEUED);
    job->attempts_unsent = true;
    job->count_ms = 0;
    job->retry_ms = runner->now_ms + (handed_back ? 0 : DELIVERY_RETRY_MS);
}

/* Each step's care of one job. */

static void tend_unstarted(Runner *runner, RunnerJob *job) {
    bool prepared = states[job->state].prepared;
    if (is_homeless(job) || runner->phase != PHASE_SERVING) {
        withdraw(runner, job, RUNNER_LEAVING);
    } else if (!job->valid) {
        conclude(runner, job, CONCLUSION_INVALID);
    } else if (prepared && uses_leases(runner) && !job->leased) {
        withdraw(runner, job, RUNNER_QUEUED);
    } else if (prepared && (job->cancelled || is_late(runner, job))) {
        withdraw(runner, job, RUNNER_CONCLUDING);
        conclude(runner, job, job->cancelled ? CONCLUSION_CANCELLED : CONCLUSION_DEADLINE);
    } else if (job->state == RUNNER_STARTING && !job->asking && !job->attempts_unsent &&
               job->heard.noted_attempts == job->attempts) {
        start(runner, job);
    }
}

static void tend_running(Runner *runner, RunnerJob *job) {
    bool useless = job->heard.demand == DEMAND_UNWANTED && !job->leased;
    if (job->stop || !(job->cancelled || useless || runner->phase >= PHASE_HANDING_BACK))
        return;
    job->stop = job->cancelled ? STOP_CANCEL : STOP_HAND_BACK;
    runner->ports.attempts.stop(job);
}

static LeaseRequest next_request(const Runner *runner, const RunnerJob *job) {
    if (job->state == RUNNER_LEAVING)
        return job->leased ? LEASE_RELEASE : LEASE_NOTHING;
    if (job->heard.demand == DEMAND_PUBLISHED)
        return LEASE_SETTLE;
    if (job->leased && job->state == RUNNER_FINISHED && is_homeless(job))
        return job->attempts_unsent ? LEASE_KEEP : LEASE_PARK;
    /* Settling stores the count too. */
    bool count_due = job->attempts_unsent && runner->now_ms >= job->count_ms &&
                     job->heard.demand != DEMAND_COMMITTING;
    if (job->leased &&
        (count_due || runner->now_ms - job->renewed_ms >= runner->options.lease_ms / 3))
        return LEASE_KEEP;
    if (job->state == RUNNER_BLOCKED && !runner->cancellations_in_doubt)
        return LEASE_CLAIM;
    /* Most jobs are claimed soon after they are read, and the claim checks too. */
    if ((states[job->state].unstarted || job->state == RUNNER_RUNNING) && runner->redis_up &&
        job->cancellations_seen != runner->cancellations &&
        runner->now_ms - job->received_ms >= DELIVERY_RETRY_MS)
        return LEASE_CHECK;
    return LEASE_NOTHING;
}

/* Returns false when the job is over. */
static bool tend(Runner *runner, RunnerJob *job) {
    if (!uses_leases(runner) && job->state == RUNNER_QUEUED && runner->now_ms >= job->retry_ms)
        prepare(runner, job);
    if (!uses_leases(runner) && job->heard.demand == DEMAND_PUBLISHED)
        return false;

    if (states[job->state].unstarted)
        tend_unstarted(runner, job);
    else if (job->state == RUNNER_RUNNING)
        tend_running(runner, job);

    LeaseRequest request = may_ask(runner, job) ? next_request(runner, job) : LEASE_NOTHING;
    if (request)
        ask(runner, job, request);
    if (job->asking || job->leased)
        return true;
    return job->state == RUNNER_FINISHED ? job->heard.demand != DEMAND_UNWANTED
                                         : job->state != RUNNER_LEAVING;
}

/* A job that kills workers would take its neighbours' attempts with it, so its last is alone. */
static bool runs_alone(const RunnerJob *job) {
    return job->after_death && job->attempts + (job->state == RUNNER_PREPARED) == job->max_attempts;
}

static void count_running(RunnerCensus *census, const RunnerJob *job) {
    census->slotless += job->slotless;
    if (job->slotless)
        return;
    if (census->running++ == 0 || job->since_ms < census->oldest_start_ms)
        census->oldest_start_ms = job->since_ms;
    census->running_alone |= runs_alone(job);
}

static void count(RunnerCensus *census, const RunnerJob *job) {
    bool claiming = job->state == RUNNER_QUEUED && job->asking == LEASE_CLAIM;
    bool ended = job->state == RUNNER_CONCLUDING || job->state == RUNNER_FINISHED;
    census->claiming[job->lane] += claiming;
    census->ahead[job->lane] +=
        claiming || job->state == RUNNER_PREPARED || job->state == RUNNER_CONCLUDING;
    if (job->state == RUNNER_STARTING || job->state == RUNNER_RUNNING)
        count_running(census, job);
    if (!ended || job->heard.demand == DEMAND_PUBLISHED)
        return;
    /* It stays alone until its result is safe, in Kafka or parked. */
    census->running_alone |= runs_alone(job) && (!is_homeless(job) || job->leased);
    census->unpublished_bytes += is_homeless(job) ? 0 : job->said.result_bytes;
}

/* Slots. */

static void begin_attempt(Runner *runner, RunnerJob *job) {
    runner->census.ahead[job->lane]--;
    job->since_ms = runner->now_ms;
    count_running(&runner->census, job);

    /*
     * A harmless first attempt does not wait to be counted. If it kills the worker before the
     * count leaves, its lease expires, and whoever takes that over does wait.
     */
    bool count_first = job->has_network || job->attempts > 0 || job->taken_over ||
                       runner->now_ms - job->renewed_ms > runner->options.lease_ms / 2;
    job->attempts++;
    job->attempts_unsent = true;
    if (count_first && uses_leases(runner)) {
        enter(runner, job, RUNNER_STARTING);
        if (!job->asking)
            ask(runner, job, LEASE_KEEP);
        return;
    }
    if (runner->count_ms <= runner->now_ms && uses_leases(runner))
        runner->count_ms = runner->now_ms + RUNNER_COUNT_DELAY_MS;
    job->count_ms = runner->count_ms;
    start(runner, job);
}

/* Returns whether a later lane may have what is left. */
static bool start_lane(Runner *runner, Lane lane, const RunnerJob **waiting) {
    const RunnerCensus *census = &runner->census;
    RunnerJob *job;
    TAILQ_FOREACH (job, &runner->jobs, link) {
        if (job->lane != lane || job->state != RUNNER_PREPARED)
            continue;
        if (census->running_alone || census->running >= runner->options.slots)
            return false;
        /* Others may pass it only while a job that was there before it keeps it waiting anyway. */
        if (runs_alone(job) && census->running && census->oldest_start_ms < job->since_ms)
            continue;
        if (runs_alone(job) && census->running)
            return false;
        if (runner->ports.attempts.admit(job, *waiting))
            begin_attempt(runner, job);
        else if (!*waiting)
            *waiting = job;
    }
    return !census->claiming[lane];
}

static void claim_ahead(Runner *runner) {
    /* Leases are topped up only when half are used, so that several claims share a round trip. */
    RunnerCensus *census = &runner->census;
    size_t most = runner_ahead_max(runner->options.slots), wanted[LANE_COUNT];
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        wanted[lane] = census->ahead[lane] <= most / 2 ? most : 0;

    RunnerJob *job;
    TAILQ_FOREACH (job, &runner->jobs, link) {
        if (job->state != RUNNER_QUEUED || job->asking == LEASE_CLAIM)
            continue;
        /* One that will not run needs no turn. It still asks, in case it has already run. */
        if (census->ahead[job->lane] >= wanted[job->lane] && !job->cancelled &&
            !is_late(runner, job))
            continue;
        census->ahead[job->lane]++;
        if (may_ask(runner, job)) {
            census->claiming[job->lane]++;
            ask(runner, job, LEASE_CLAIM);
        }
    }
}

int64_t runner_step(Runner *runner, int64_t now_ms) {
    runner->now_ms = now_ms;
    runner->census = (RunnerCensus){0};
    for (RunnerJob *job = TAILQ_FIRST(&runner->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (tend(runner, job))
            count(&runner->census, job);
        else
            forget(runner, job);
    }
    if (runner->census.unpublished_bytes < DELIVERY_UNPUBLISHED_MAX_BYTES) {
        /* An interactive job that was just read holds the next slot while it claims its lease. */
        if (!runner->cancellations_in_doubt)
            claim_ahead(runner);
        const RunnerJob *waiting = NULL;
        if ((runner->redis_up || !uses_leases(runner)) &&
            start_lane(runner, LANE_INTERACTIVE, &waiting))
            start_lane(runner, LANE_BATCH, &waiting);
    }
    if (runner->count_ms > now_ms)
        return runner->count_ms;
    return TAILQ_EMPTY(&runner->jobs) ? INT64_MAX : now_ms + DELIVERY_TICK_MS;
}
