#include "worker/delivery/runner.h"

#include <assert.h>
#include <sys/param.h>

#include "worker/delivery/slots.h"

enum {
    FALSE_STARTS_MAX = 2,  /* Set-up failures that a job with network access is not charged for. */
    PERMIT_POLL_MS = 5,    /* It grows with the wait. */
    YIELD_MS = 50,         /* Lets the worker that was woken for a job be the one that takes it. */
    OFFER_CHECK_MS = 1000, /* However much is cancelled, an offer is checked only this often. */
};

void runner_init(Runner *runner, RunnerOptions options, RunnerPorts ports) {
    *runner = (Runner){.options = options, .ports = ports};
    TAILQ_INIT(&runner->jobs);
    TAILQ_INIT(&runner->prepared);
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
    TAILQ_INIT(&runner->prepared);
}

void runner_add(Runner *runner, RunnerJob *job) {
    job->attempts = job->heard.noted_attempts;
    TAILQ_INSERT_TAIL(&runner->jobs, job, link);
}

static bool is_offered(const RunnerJob *job) {
    return job->state == RUNNER_OFFERED || job->state == RUNNER_SET_ASIDE;
}

static void pause_taking(Runner *runner) {
    runner->paused_ms = MAX(runner->paused_ms, runner->now_ms + YIELD_MS);
}

/* Changes of state. */

static void conclude(Runner *runner, RunnerJob *job, Conclusion conclusion) {
    runner_enter(runner, job, RUNNER_CONCLUDING);
    runner->ports.conclude(runner->ports.context, job, conclusion);
}

void runner_concluded(Runner *runner, RunnerJob *job, size_t result_bytes) {
    assert(job->state == RUNNER_CONCLUDING);
    job->said.result_bytes = result_bytes;
    job->said.waited_ms = job->since_ms - job->received_ms;
    job->said.urgent = job->cancelled || job->has_network || job->attempts >= job->max_attempts;
    runner_enter(runner, job, RUNNER_FINISHED);
}

static void prepare(Runner *runner, RunnerJob *job) {
    job->since_ms = runner->now_ms;
    job->unfit = job->uncharged = false;
    Readiness readiness = runner->ports.attempts.prepare(job);
    bool ends_anyway = job->cancelled || job_is_late(job, runner->now_ms);
    if (readiness == READINESS_READY || (readiness == READINESS_UNABLE && ends_anyway))
        runner_enter(runner, job, RUNNER_PREPARED);
    else if (readiness == READINESS_UNABLE && runner_uses_leases(runner))
        runner_pass(runner, job, LEASE_REFUSE);
    else
        conclude(runner, job, CONCLUSION_RUN);
}

/* After it was passed on. An own job has to find out where it is now. */
static void let_go(Runner *runner, RunnerJob *job) {
    if (job->parting == LEASE_REFUSE && job->valid)
        runner->ports.attempts.withdraw(job);
    job->occupying = job->attempts_unsent = false;
    runner_enter(runner, job, job_is_foreign(job) ? RUNNER_LEAVING : RUNNER_QUEUED);
}

/* Events. */

static void begin_lease(Runner *runner, RunnerJob *job, LeaseAnswer answer) {
    job->leased = true;
    job->attempts = answer.attempts >= 0 ? answer.attempts : job->attempts;
    job->after_death = answer.after_death;
    job->taken_over = answer.taken_over;
    if (answer.kind == ANSWER_PARKED) {
        conclude(runner, job, CONCLUSION_PARKED);
    } else if (job->unreadable) {
        pause_taking(runner);
        runner_pass(runner, job, LEASE_RELEASE);
    } else if (!job->valid) { /* Its owner could read it. */
        runner_pass(runner, job, LEASE_REFUSE);
    } else if (job->attempts >= job->max_attempts) {
        conclude(runner, job, CONCLUSION_EXHAUSTED);
    } else {
        prepare(runner, job);
    }
}

bool runner_can_adopt(const RunnerJob *job) {
    return job->state < RUNNER_PREPARED && !job->asking;
}

void runner_granted(Runner *runner, RunnerJob *job, LeaseAnswer answer) {
    job->cancelled |= answer.cancelled;
    job->occupying = true;
    job->retry_ms = job->asked_ms = 0;
    job->renewed_ms = runner->take.asked_ms;
    job->cancellations_seen = runner->take.cancellations_seen;
    begin_lease(runner, job, answer);
}

void runner_took(Runner *runner, int count) {
    runner->take.pending = false;
    runner->starved &= count >= 0 && (size_t)count < runner->take.count;
    runner->rung |= count < 0;
    runner->redis_up = count >= 0;
    runner->cancellations_in_doubt |= count < 0;
}

static void enter_elsewhere(Runner *runner, RunnerJob *job) {
    if (job->state != RUNNER_ELSEWHERE)
        job->since_ms = runner->now_ms;
    runner_enter(runner, job, RUNNER_ELSEWHERE);
}

void runner_heard_of(Runner *runner, RunnerJob *job, int attempts) {
    if (attempts < 0 || !runner_can_adopt(job)) {
        job->stale = true;
        return;
    }
    /* News can be older than the last answer. A count that is too low would let a job start. */
    job->attempts = MAX(job->attempts, attempts);
    job->permitted = 0;
    job->asked_ms = runner->now_ms;
    enter_elsewhere(runner, job);
}

void runner_offer_again(Runner *runner) {
    RunnerJob *job;
    TAILQ_FOREACH (job, &runner->jobs, link)
        job->stale = true;
}

static void claim_answered(Runner *runner, RunnerJob *job, LeaseAnswer answer) {
    if (answer.kind == ANSWER_DONE || answer.kind == ANSWER_PARKED) {
        job->renewed_ms = job->asked_ms;
        begin_lease(runner, job, answer);
        return;
    }
    job->attempts = answer.attempts >= 0 ? answer.attempts : job->attempts;
    if (answer.kind == ANSWER_REPEATED) {
        conclude(runner, job, CONCLUSION_REPEATED);
    } else if (answer.kind == ANSWER_ELSEWHERE) {
        enter_elsewhere(runner, job);
    } else if (answer.kind == ANSWER_BUSY) {
        job->retry_ms = runner->now_ms + DELIVERY_RETRY_MS;
        runner_enter(runner, job, RUNNER_BLOCKED);
    } else if (answer.kind == ANSWER_UNKNOWN) {
        runner_enter(runner, job, RUNNER_QUEUED);
    } else {
        runner_enter(runner, job,
                     answer.kind == ANSWER_OFFERED ? RUNNER_OFFERED : RUNNER_SET_ASIDE);
    }
}

static void request_failed(Runner *runner, RunnerJob *job, LeaseRequest request) {
    job->retry_ms = runner->now_ms + DELIVERY_RETRY_MS;
    job->attempts_unsent |= request == LEASE_KEEP;
    job->stale = true;
    if (request == LEASE_SPARE && job->state == RUNNER_PREPARED) { /* Another may have it now. */
        runner_withdraw(runner, job);
        runner_pass(runner, job, LEASE_RELEASE);
    }
}

void runner_answered(Runner *runner, RunnerJob *job, LeaseAnswer answer) {
    LeaseRequest request = job->asking;
    job->asking = LEASE_NOTHING;
    runner->redis_up = answer.kind != ANSWER_FAILED;
    runner->cancellations_in_doubt |= answer.kind == ANSWER_FAILED;
    bool parting =
        request == LEASE_SETTLE || (job->state == RUNNER_PASSING && request == job->parting);
    /* A worker that is stopping does not wait for Redis to come back: leases expire. */
    if (answer.kind == ANSWER_FAILED && !(parting && runner->phase != PHASE_SERVING)) {
        request_failed(runner, job, request);
        return;
    }
    job->cancelled |= answer.cancelled;
    if (request == LEASE_CLAIM) {
        claim_answered(runner, job, answer);
        return;
    }
    job->leased = answer.kind == ANSWER_DONE && request != LEASE_PARK && request != LEASE_SETTLE;
    if (request == LEASE_KEEP) {
        job->renewed_ms = job->asked_ms;
        job->permitted = answer.attempts;
    } else if (request == LEASE_SETTLE) {
        runner_enter(runner, job, RUNNER_LEAVING);
    } else if (request == LEASE_SPARE && !job->leased) {
        pause_taking(runner);
    } else if (request == LEASE_REFUSE && job->leased) { /* Every worker has refused it. */
        job->attempts += job->uncharged;
        conclude(runner, job, job->valid ? CONCLUSION_RUN : CONCLUSION_INVALID);
    }
}

void runner_run_ended(Runner *runner, RunnerJob *job, RunOutcome outcome, bool program_started) {
    assert(job->state == RUNNER_RUNNING);
    bool handed_back = outcome != OUTCOME_FINAL && job->stop == STOP_HAND_BACK;
    bool effects_may_last = job->has_network && program_started;
    slots_note_end(runner, job, outcome);
    job->stop = STOP_NONE;
    if (outcome == OUTCOME_UNABLE && !effects_may_last && runner_uses_leases(runner)) {
        job->attempts--;
        job->uncharged = true;
        runner_pass(runner, job, LEASE_REFUSE);
        return;
    }
    if (handed_back && !effects_may_last)
        job->attempts--;
    else if (outcome == OUTCOME_FAULT && job->has_network && !program_started)
        job->attempts -= job->false_starts++ < FALSE_STARTS_MAX;

    if (!handed_back && (outcome != OUTCOME_FAULT || job->attempts >= job->max_attempts)) {
        conclude(runner, job, CONCLUSION_RUN);
        return;
    }
    runner->ports.attempts.withdraw(job);
    runner_pass(runner, job, handed_back ? LEASE_RELEASE : LEASE_FAIL);
    job->retry_ms = runner->now_ms + (handed_back ? 0 : DELIVERY_RETRY_MS);
}

/* Each step's care of one job. */

static bool is_permitted(const RunnerJob *job) {
    int noted = job_is_foreign(job) ? job->permitted : job->heard.noted_attempts;
    return !job->has_network || noted == job->attempts;
}

static void tend_prepared(Runner *runner, RunnerJob *job) {
    bool starting = job->state == RUNNER_STARTING;
    if (runner->phase != PHASE_SERVING || (runner_uses_leases(runner) && !job->leased)) {
        runner_withdraw(runner, job);
        runner_pass(runner, job, LEASE_RELEASE);
    } else if (job->cancelled || job_is_late(job, runner->now_ms)) {
        runner_withdraw(runner, job);
        conclude(runner, job, job->cancelled ? CONCLUSION_CANCELLED : CONCLUSION_DEADLINE);
    } else if (!starting || job->asking || job->attempts_unsent) {
        return;
    } else if (is_permitted(job)) {
        runner_start(runner, job);
    } else if (runner->now_ms - job->since_ms > 3 * runner->options.lease_ms) {
        /* No owner answers for it, so it may have its result already. */
        runner_withdraw(runner, job);
        runner_pass(runner, job, LEASE_DROP);
    } else if (job_is_foreign(job)) {
        int64_t due_ms = job->asked_ms + PERMIT_POLL_MS + (job->asked_ms - job->since_ms) / 4;
        job->stale |= runner->now_ms >= due_ms;
        if (!job->stale)
            runner_wake_by(runner, due_ms);
    }
}

static void tend_running(Runner *runner, RunnerJob *job) {
    bool useless = job_is_foreign(job) && !job->leased;
    if (job->stop || !(job->cancelled || useless || runner->phase >= PHASE_HANDING_BACK))
        return;
    job->stop = job->cancelled ? STOP_CANCEL : STOP_HAND_BACK;
    runner->ports.attempts.stop(job);
}

/* Redis sends news of a job, but news can be lost. */
static bool should_claim(const Runner *runner, const RunnerJob *job) {
    int64_t silent_ms = runner->now_ms - job->asked_ms;
    if (job->stale || job->state == RUNNER_QUEUED || job->state == RUNNER_BLOCKED)
        return true;
    if (job->state == RUNNER_ELSEWHERE)
        return silent_ms >= runner->options.lease_ms ||
               (job->has_network && job_permit(job) && job_permit(job) != job->permitted);
    return silent_ms >= 2 * runner->options.lease_ms || job_is_late(job, runner->now_ms) ||
           (job->cancellations_seen != runner->cancellations && silent_ms >= OFFER_CHECK_MS);
}

static LeaseRequest next_request(const Runner *runner, const RunnerJob *job) {
    if (job->state < RUNNER_PREPARED)
        return !runner->cancellations_in_doubt && should_claim(runner, job) ? LEASE_CLAIM
                                                                            : LEASE_NOTHING;
    if (job->state == RUNNER_LEAVING)
        return LEASE_NOTHING;
    if (job->heard.demand == DEMAND_PUBLISHED)
        return LEASE_SETTLE;
    if (job->state == RUNNER_PASSING)
        return job->parting;
    if (job->leased && job->state == RUNNER_FINISHED && job_is_foreign(job))
        return LEASE_PARK;
    /* The answer to a renewal also says whether the job is cancelled. */
    if (job->state <= RUNNER_RUNNING &&
        (job->stale || job->cancellations_seen != runner->cancellations))
        return LEASE_KEEP;
    /* Settling stores the count too. */
    bool count_due = job->attempts_unsent && runner->now_ms >= job->count_ms &&
                     job->heard.demand != DEMAND_COMMITTING;
    bool renewal_due = runner->now_ms - job->renewed_ms >= runner->options.lease_ms / 3;
    return job->leased && (count_due || renewal_due) ? LEASE_KEEP : LEASE_NOTHING;
}

/* Returns false when the job is over. */
static bool tend(Runner *runner, RunnerJob *job) {
    bool alone = !runner_uses_leases(runner);
    if (job->state == RUNNER_PREPARED || job->state == RUNNER_STARTING)
        tend_prepared(runner, job);
    else if (job->state == RUNNER_RUNNING)
        tend_running(runner, job);
    if (job->state == RUNNER_PASSING && !job->leased && !job->asking)
        let_go(runner, job);
    if (alone && job->state == RUNNER_QUEUED && runner->now_ms >= job->retry_ms) {
        prepare(runner, job);
        if (job->state == RUNNER_PREPARED)
            tend_prepared(runner, job);
    }
    if (alone)
        return job->heard.demand != DEMAND_PUBLISHED;

    if (job->state < RUNNER_PREPARED && job_is_foreign(job))
        return job->asking;
    if (job->state == RUNNER_QUEUED && !job->valid)
        conclude(runner, job, CONCLUSION_INVALID);
    LeaseRequest request = runner_may_ask(runner, job) ? next_request(runner, job) : LEASE_NOTHING;
    /* Whatever may add an offer is followed by a take, which also wakes others. */
    runner->rung |=
        request == LEASE_CLAIM && (job->state == RUNNER_QUEUED || job->state == RUNNER_BLOCKED ||
                                   (job->stale && is_offered(job)));
    if (request)
        runner_ask(runner, job, request);
    if (job->asking || job->leased)
        return true;
    return job->state == RUNNER_FINISHED ? !job_is_foreign(job) : job->state != RUNNER_LEAVING;
}

int64_t runner_step(Runner *runner, int64_t now_ms) {
    runner->now_ms = now_ms;
    runner->wake_ms = INT64_MAX;
    runner->census = (RunnerCensus){0};
    runner->take.ended_count = 0;
    for (RunnerJob *job = TAILQ_FIRST(&runner->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (tend(runner, job))
            slots_count(runner, job);
        else
            forget(runner, job);
    }
    slots_fill(runner);
    if (runner->count_ms > now_ms)
        runner_wake_by(runner, runner->count_ms);
    if (!TAILQ_EMPTY(&runner->jobs))
        runner_wake_by(runner, now_ms + DELIVERY_TICK_MS);
    return runner->wake_ms;
}
