#include "worker/fleet/redis/lease.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/redis/board.h"
#include "worker/fleet/redis/repeat.h"

/* Answers. */

LeaseAnswer lease_read_grant(Work *work, const redisReply *reply) {
    LeaseAnswer answer = script_answer(reply);
    Bytes history = script_text_at(reply, 3);
    if (answer.attempts >= 0)
        answer.after_death = attempts_restore_history(&work->attempts, history) ||
                             bytes_equal(history, bytes_of("?"));
    if (script_number_at(reply, 4)) {
        metrics_count(&work->hub->metrics, METRIC_TAKEOVERS, 0);
        work_log(LEVEL_WARNING, work, "took over an expired lease");
    }
    return answer;
}

static LeaseAnswer read_answer(Work *work, const redisReply *reply) {
    LeaseRequest request = work->attempts.queued.asking;
    LeaseAnswer answer = script_answer(reply);
    if (answer.kind == ANSWER_DONE && request == LEASE_CLAIM)
        return lease_read_grant(work, reply);
    if (answer.kind == ANSWER_PARKED) {
        int64_t status = script_number_at(reply, 3);
        work_adopt(work, status >= 0 && status < STATUS_SKIPPED ? (Status)status : STATUS_ERROR,
                   script_text_at(reply, 4), script_text_at(reply, 5));
    } else if (answer.kind == ANSWER_REPEATED) {
        Bytes verdict = script_text_at(reply, 3);
        buffer_append(&work->verdict, verdict.data, verdict.size);
    } else if (answer.kind == ANSWER_BUSY && request == LEASE_KEEP &&
               work->attempts.queued.leased) {
        work_log(LEVEL_WARNING, work, "lost the lease to another worker");
    } else if (answer.kind == ANSWER_BUSY && request == LEASE_REFUSE) {
        metrics_count(&work->hub->metrics, METRIC_REFUSALS, 0);
        work_log(LEVEL_INFO, work, "left the job to other workers: %s",
                 work->flaw ? work->flaw : run_audit(work->attempts.run)->result->run.message);
    }
    return answer;
}

static void on_reply(void *context, const RedisReplies *replies, const Error *error) {
    Work *work = context;
    Hub *hub = work->hub;
    LeaseAnswer answer = {.kind = ANSWER_FAILED};
    if (replies)
        answer = read_answer(work, replies->items[0]);
    else
        health_failed(&hub->health, SERVICE_REDIS, error->text);
    runner_answered(work->attempts.site->runner, &work->attempts.queued, answer);
    hub_wake(hub);
}

/* Requests. */

static int64_t time_left_ms(const Attempts *attempts) {
    if (!attempts->run || !attempts->number)
        return 0;
    return attempts->started_ms + run_worst_case_ms(attempts->run) - clock_epoch_ms();
}

static void add_claim(ScriptCall *call, const Work *work) {
    const RunnerJob *job = &work->attempts.queued;
    script_add_number(call, job_permit(job));
    script_add_number(call, job->max_attempts);
    script_add_number(call, job_is_late(job, work->attempts.site->runner->now_ms));
    script_add_number(call, job->state == RUNNER_ELSEWHERE);
    script_add_number(call, job->has_network);
    script_add_number(call, job->lane);
    script_add_text(call, work->terms);
    script_add(call, job->state == RUNNER_QUEUED ? work->record : bytes_of(""));
}

static void add_settlement(ScriptCall *call, const Settings *settings, const Work *work) {
    Position at = work->audit_position;
    Source position = {work->audit.topic, at.partition, at.offset};
    script_add(call, repeat_verdict_of(work, &call->arena));
    script_add_number(call, settings->repeat_memory_ms);
    script_add_text(call, work->id);
    script_add_text(call, at.offset < 0 ? "" : board_position_text(&call->arena, position));
    script_add_number(call, settings->index_memory_ms);
}

void lease_ask(const FleetScript *script, Work *work, LeaseRequest request) {
    const RunnerJob *job = &work->attempts.queued;
    ScriptCall call = script_call(script, script_request_name(request));
    const char *names[] = {work->token.hex, work->name, work->identity, work->batch, work->share};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        script_add_text(&call, names[i]);
    script_add_number(&call, job_is_foreign(job));
    script_add_number(&call, job->attempts);
    if (request == LEASE_CLAIM) {
        add_claim(&call, work);
    } else if (request == LEASE_SETTLE) {
        add_settlement(&call, script->settings, work);
    } else if (request == LEASE_PARK) {
        script_add_number(&call, work->status);
        script_add(&call, work->result.value);
        script_add(&call, work->audit.value);
    } else {
        script_add(&call, attempts_history_text(&work->attempts, &call.arena));
    }
    if (request == LEASE_KEEP) {
        script_add_number(&call, script->settings->lease_ms * job_lease_factor(job));
        script_add_number(&call, time_left_ms(&work->attempts));
        script_add_number(&call, job->occupying);
    }
    script_send(script, &call, on_reply, work);
}
