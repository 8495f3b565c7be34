#include "worker/delivery/states.h"

#include <sys/param.h>

bool runner_may_ask(const Runner *runner, const RunnerJob *job) {
    return runner_uses_leases(runner) && !job->asking && runner->now_ms >= job->retry_ms;
}

void runner_ask(Runner *runner, RunnerJob *job, LeaseRequest request) {
    job->asking = request;
    job->asked_ms = runner->now_ms;
    job->stale = false;
    job->cancellations_seen = runner->cancellations;
    job->attempts_unsent &= request != LEASE_KEEP;
    if (request == LEASE_CLAIM)
        job->permitted = job_permit(job);
    runner->ports.ask(runner->ports.context, job, request);
}

void runner_wake_by(Runner *runner, int64_t time_ms) {
    runner->wake_ms = MIN(runner->wake_ms, time_ms);
}

static JobStage stage_of(const RunnerJob *job) {
    static const JobStage stages[] = {
        [RUNNER_QUEUED] = STAGE_WAITING,      [RUNNER_OFFERED] = STAGE_WAITING,
        [RUNNER_SET_ASIDE] = STAGE_BLOCKED,   [RUNNER_BLOCKED] = STAGE_BLOCKED,
        [RUNNER_ELSEWHERE] = STAGE_UNDER_WAY, [RUNNER_PREPARED] = STAGE_UNDER_WAY,
        [RUNNER_STARTING] = STAGE_UNDER_WAY,  [RUNNER_RUNNING] = STAGE_UNDER_WAY,
        [RUNNER_PASSING] = STAGE_BLOCKED,     [RUNNER_CONCLUDING] = STAGE_UNDER_WAY,
        [RUNNER_FINISHED] = STAGE_FINISHED,   [RUNNER_LEAVING] = STAGE_LEAVING,
    };
    bool awaits_note = job->state == RUNNER_STARTING || job->state == RUNNER_ELSEWHERE;
    return awaits_note && job->has_network ? STAGE_STARTING : stages[job->state];
}

void runner_enter(Runner *runner, RunnerJob *job, RunnerState state) {
    if (job->state == RUNNER_PREPARED)
        TAILQ_REMOVE(&runner->prepared, job, prepared_link);
    if (state == RUNNER_PREPARED)
        TAILQ_INSERT_TAIL(&runner->prepared, job, prepared_link);
    job->state = state;
    job->said.stage = stage_of(job);
    job->said.attempts = job->attempts;
    if (runner->options.tell && job->peer)
        runner->options.tell(job);
}

void runner_start(Runner *runner, RunnerJob *job) {
    runner_enter(runner, job, RUNNER_RUNNING);
    runner->ports.attempts.start(job);
}

void runner_withdraw(Runner *runner, RunnerJob *job) {
    job->attempts -= job->state == RUNNER_STARTING;
    runner->ports.attempts.withdraw(job);
}

void runner_pass(Runner *runner, RunnerJob *job, LeaseRequest request) {
    job->parting = request;
    runner_enter(runner, job, RUNNER_PASSING);
    runner_wake_by(runner, runner->now_ms);
}
