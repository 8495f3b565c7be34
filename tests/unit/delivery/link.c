/* A worker's connections to Redis. A request runs and is answered at different times. */
#include "tests/unit/delivery/world.h"

enum { BEAT_MS = 200 };

static void send(SimWorker *worker, SimJob *job) {
    world_require(worker->world, worker->request_count < COUNT_OF(worker->requests),
                  "requests do not pile up");
    worker->requests[worker->request_count++ % COUNT_OF(worker->requests)] = job;
}

void link_ask(void *context, RunnerJob *job, LeaseRequest request) {
    SimWorker *worker = context;
    SimJob *sim = (SimJob *)job;
    bool under_way = (sim->ends_ms || sim->admitted) && job->state != RUNNER_PASSING;
    sim->asked = (Asked){
        sim->record,
        request,
        sim->token,
        worker->id,
        .foreign = job_is_foreign(job),
        .attempts = job->attempts,
        .death = sim->death || under_way,
        .permit = job_permit(job),
        .late = job_is_late(job, worker->world->now_ms),
        .was_elsewhere = job->state == RUNNER_ELSEWHERE,
        .with_record = job->state == RUNNER_QUEUED,
        .length_ms = (int64_t)LEASE_MS * job_lease_factor(job),
        .occupies = job->occupying,
        .said = sim->said,
        .surely_ours = sim->surely_ours,
    };
    send(worker, sim);
}

void link_take(void *context, const Take *take) {
    SimWorker *worker = context;
    Taking *taking = &worker->taking;
    taking->token = ++worker->world->tokens;
    taking->worker = worker->id;
    taking->count = take->count;
    taking->interactive_count = take->interactive_count;
    taking->surveys = take->surveys;
    taking->taken_count = 0;
    taking->sample = NULL;
    for (taking->ended_count = 0; taking->ended_count < take->ended_count; taking->ended_count++)
        taking->ended[taking->ended_count] = ((SimJob *)take->ended[taking->ended_count])->record;
    send(worker, NULL);
}

static SimJob *find_own(SimWorker *worker, const JobRecord *record) {
    return worker->own[record - worker->world->records];
}

static void take_grant(SimJob *sim, const Asked *asked) {
    sim->claimed_ms = asked->executed_ms;
    if (asked->answer.attempts >= 0)
        sim->death = asked->answer.after_death;
}

static void answer_take(SimWorker *worker, bool up) {
    Runner *runner = &worker->delivery.runner;
    const Taking *taking = &worker->taking;
    if (!up || taking->failed) {
        runner_took(runner, -1);
        return;
    }
    for (const Asked *taken = taking->taken; taken < taking->taken + taking->taken_count; taken++) {
        SimJob *sim = find_own(worker, taken->record);
        if (!sim || !runner_can_adopt(&sim->queued))
            sim = worker_add_foreign(worker, taken->record);
        sim->token = taking->token;
        take_grant(sim, taken);
        runner_granted(runner, &sim->queued, taken->answer);
    }
    runner_took(runner, (int)taking->taken_count);
    if (taking->sample && worker_lacks(worker, taking->sample) && !taking->sample->hides_needs)
        redis_refuse(worker->world, worker->id, taking->sample->needs);
}

static void answer(SimWorker *worker, SimJob *sim, bool up) {
    const Asked *asked = &sim->asked;
    if (up && asked->request == LEASE_CLAIM && asked->answer.kind == ANSWER_DONE)
        take_grant(sim, asked);
    if (up && asked->answer.kind == ANSWER_PARKED)
        sim->said = asked->said;
    runner_answered(&worker->delivery.runner, &sim->queued, up ? asked->answer : (LeaseAnswer){0});
}

static void hear(SimWorker *worker) {
    Peer *peer = redis_peer(worker->world, worker->id);
    Runner *runner = &worker->delivery.runner;
    for (size_t i = 0; i < worker->news_count; i++) {
        const News *news = &worker->news[i];
        runner->rung |= !news->record;
        if (news->record && find_own(worker, news->record))
            runner_heard_of(runner, &find_own(worker, news->record)->queued, news->attempts);
    }
    for (worker->news_count = 0; worker->news_count < peer->news_count; worker->news_count++)
        worker->news[worker->news_count] = peer->news[worker->news_count];
    peer->news_count = 0;
}

static void beat(SimWorker *worker) {
    World *world = worker->world;
    Runner *runner = &worker->delivery.runner;
    bool serving = runner->phase == PHASE_SERVING;
    Seat seat = !serving ? SEAT_NONE : worker->seated ? SEAT_HELD : SEAT_WANTED;
    Beat heard = redis_beat(world, worker->id, serving && !runner_is_failing(runner), seat);
    worker->seated = serving ? heard.seated : !heard.others;
    if (heard.since_ms != worker->since_ms)
        runner_offer_again(runner);
    worker->since_ms = heard.since_ms;

    world->redis.restored |= runner->cancellations_in_doubt;
    runner->cancellations_in_doubt = !world->redis.restored && world->flaw != FLAW_NO_RESTORING;
    int cancellations = 0;
    for (const JobRecord *record = world->records; record < world->records + RECORDS; record++)
        cancellations += redis_has_cancelled(world, record);
    runner->cancellations += cancellations != worker->cancellations_seen;
    worker->cancellations_seen = cancellations;
}

void link_serve(SimWorker *worker) {
    World *world = worker->world;
    bool up = world->now_ms >= world->redis_down_until_ms;
    size_t answered = up ? worker->executed_count : worker->request_count;
    for (size_t i = 0; i < answered; i++) {
        if (worker->requests[i])
            answer(worker, worker->requests[i], up);
        else
            answer_take(worker, up);
    }
    worker->request_count -= answered;
    for (size_t i = 0; i < worker->request_count; i++)
        worker->requests[i] = worker->requests[i + answered];
    for (worker->executed_count = 0;
         worker->executed_count < worker->request_count && world_random(world, 16);) {
        SimJob *sim = worker->requests[worker->executed_count++];
        if (sim)
            redis_execute(world, &sim->asked);
        else
            redis_take(world, &worker->taking);
    }

    if (!up)
        worker->news_count = 0;
    else if (world_random(world, 2))
        hear(worker);
    if (world->now_ms < worker->beat_ms)
        return;
    worker->beat_ms = world->now_ms + BEAT_MS;
    worker->delivery.runner.redis_up = up;
    worker->delivery.runner.cancellations_in_doubt |= !up;
    if (up)
        beat(worker);
}
