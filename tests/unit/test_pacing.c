/* When the owner commits, and when Redis and Kafka hear of an attempt. */
#include <sys/param.h>

#include "tests/unit/unit.h"
#include "worker/delivery/delivery.h"

enum { JOBS = 400, START_MS = 1000000 };

typedef struct Bench {
    Delivery delivery;
    RunnerJob jobs[JOBS];
    OwnerEntry entries[JOBS];
    size_t count;
    int64_t now_ms;
    int keeps, commits, notes, rejoins;
    bool kafka_is_slow;
} Bench;

static void ask(void *context, UNUSED RunnerJob *job, LeaseRequest request) {
    ((Bench *)context)->keeps += request == LEASE_KEEP;
}

static void take(UNUSED void *context, UNUSED const Take *request) {
}

static Readiness prepare(UNUSED RunnerJob *job) {
    return READINESS_READY;
}

static bool admit(UNUSED RunnerJob *job, UNUSED const RunnerJob *waiting) {
    return true;
}

static void ignore(UNUSED RunnerJob *job) {
}

static void conclude(void *context, RunnerJob *job, UNUSED Conclusion conclusion) {
    runner_concluded(&((Bench *)context)->delivery.runner, job, 1);
}

static void commit(void *context, UNUSED const Commit *commit) {
    ((Bench *)context)->commits++;
}

static void load(UNUSED void *context, UNUSED Mark *marks, UNUSED size_t count) {
}

static void note(void *context, UNUSED const Mark *marks, UNUSED size_t count) {
    ((Bench *)context)->notes++;
}

static void rejoin(void *context) {
    ((Bench *)context)->rejoins++;
}

static void published(UNUSED void *context, UNUSED OwnerEntry *entry) {
}

static void forget(void *context, RunnerJob *job) {
    owner_drop(&((Bench *)context)->delivery.owner, job->peer);
}

/* Gives the runner the oldest offers. Returns whether it had asked. */
static bool answer_take(Bench *bench) {
    Runner *runner = &bench->delivery.runner;
    size_t count = 0;
    if (!runner->take.pending)
        return false;
    for (RunnerJob *job = bench->jobs; job < bench->jobs + bench->count; job++) {
        if (job->state == RUNNER_OFFERED && count < MIN(runner->take.count, 1)) {
            runner_granted(runner, job, (LeaseAnswer){ANSWER_DONE});
            count++;
        }
    }
    runner_took(runner, (int)count);
    return true;
}

/* Steps until Redis has answered everything, and returns the wait that the last step asked for. */
static int64_t advance(Bench *bench, int64_t by_ms) {
    bench->now_ms += by_ms;
    for (;;) {
        int64_t wait_ms = delivery_step(&bench->delivery, bench->now_ms);
        bool answered = bench->delivery.owner.noting.pending && !bench->kafka_is_slow;
        if (answered)
            owner_noted(&bench->delivery.owner, true);
        for (RunnerJob *job = bench->jobs; job < bench->jobs + bench->count; job++) {
            answered |= job->asking != LEASE_NOTHING;
            if (job->asking)
                runner_answered(
                    &bench->delivery.runner, job,
                    (LeaseAnswer){job->asking == LEASE_CLAIM ? ANSWER_OFFERED : ANSWER_DONE});
        }
        if (!answer_take(bench) && !answered)
            return wait_ms;
    }
}

static int open_bench(void **state) {
    Bench *bench = *state = xcalloc(1, sizeof *bench);
    delivery_init(
        &bench->delivery, (DeliveryOptions){1, 60000, 1 << 20},
        (OwnerPorts){bench, load, commit, note, rejoin, published},
        (RunnerPorts){
            {prepare, admit, ignore, ignore, ignore}, bench, ask, conclude, forget, take});
    advance(bench, START_MS);
    owner_assign(&bench->delivery.owner, &(Place){LANE_BATCH}, 1);
    bench->delivery.runner.redis_up = true;
    advance(bench, 0);
    owner_loaded(&bench->delivery.owner, LOAD_DONE);
    return 0;
}

static int close_bench(void **state) {
    delivery_clear(&((Bench *)*state)->delivery);
    free(*state);
    return 0;
}

static RunnerJob *add(Bench *bench, int64_t queued_ms, int max_attempts) {
    RunnerJob *job = &bench->jobs[bench->count];
    OwnerEntry *entry = &bench->entries[bench->count];
    *entry = (OwnerEntry){{LANE_BATCH}, {(int64_t)bench->count, 0, {1, 1 + bench->count % 4}}};
    bench->count++;
    *job = (RunnerJob){.lane = LANE_BATCH,
                       .received_ms = bench->now_ms - queued_ms,
                       .valid = true,
                       .max_attempts = max_attempts};
    assert_int_equal(owner_show(&bench->delivery.owner, entry->place, NULL, entry->record),
                     READING_TAKE);
    delivery_accept(&bench->delivery, NULL, entry, job);
    return job;
}

static void finish(Bench *bench, RunnerJob *job) {
    runner_run_ended(&bench->delivery.runner, job, OUTCOME_FINAL, true);
    advance(bench, 0);
}

static void a_first_attempt_is_counted_just_after_its_start(void **state) {
    Bench *bench = *state;
    const RunnerJob *job = add(bench, 0, 3);
    assert_int_equal(advance(bench, 0), RUNNER_COUNT_DELAY_MS);
    assert_int_equal(job->state, RUNNER_RUNNING);
    assert_int_equal(bench->keeps, 0);
    advance(bench, RUNNER_COUNT_DELAY_MS);
    assert_int_equal(bench->keeps, 1);
}

static void a_quick_job_is_counted_only_if_its_transaction_fails(void **state) {
    Bench *bench = *state;
    RunnerJob *job = add(bench, 0, 3);
    advance(bench, 0);
    finish(bench, job);
    assert_int_equal(bench->commits, 1);
    advance(bench, DELIVERY_TICK_MS);
    assert_int_equal(bench->keeps, 0);
    owner_committed(&bench->delivery.owner, COMMIT_ABORTED);
    advance(bench, 0);
    assert_int_equal(bench->keeps, 1);
}

static void a_job_with_network_access_is_counted_before_its_start(void **state) {
    Bench *bench = *state;
    RunnerJob *job = add(bench, 0, 3);
    job->has_network = true;
    advance(bench, 0);
    assert_int_equal(job->state, RUNNER_RUNNING);
    assert_int_equal(bench->keeps, 1);
}

static void a_job_with_network_access_waits_for_kafka_to_count_it(void **state) {
    Bench *bench = *state;
    RunnerJob *job = add(bench, 0, 3);
    job->has_network = bench->kafka_is_slow = true;
    advance(bench, 0);
    assert_int_equal(job->state, RUNNER_STARTING);
    bench->kafka_is_slow = false;
    advance(bench, 0);
    assert_int_equal(job->state, RUNNER_RUNNING);
}

static void kafka_counts_a_harmless_attempt_only_if_it_lasts(void **state) {
    Bench *bench = *state;
    add(bench, 0, 3);
    advance(bench, 0);
    advance(bench, OWNER_NOTE_DELAY_MS - 1);
    assert_int_equal(bench->notes, 0);
    advance(bench, 1);
    assert_int_equal(bench->notes, 1);
    assert_int_equal(mark_attempts(bench->delivery.owner.noting.marks, 0), 1);
}

static void a_reader_that_goes_back_makes_the_owner_rejoin(void **state) {
    Bench *bench = *state;
    Owner *owner = &bench->delivery.owner;
    Place place = {LANE_BATCH};
    owner_reached(owner, place, NULL, 20);
    assert_int_equal(owner_show(owner, place, NULL, (Sighting){0, START_MS}), READING_SKIP);
    assert_false(owner_can_read(owner));
    advance(bench, DELIVERY_TICK_MS);
    assert_int_equal(bench->notes, 1);
    assert_int_equal(bench->rejoins, 1);
}

/* Leaves the second of `count` jobs running, at the moment of the first one's transaction. */
static void commit_the_first(Bench *bench, size_t count, int64_t queued_ms, int max_attempts) {
    for (size_t i = 0; i < count; i++)
        add(bench, queued_ms, max_attempts);
    advance(bench, 0);
    finish(bench, &bench->jobs[0]);
    assert_int_equal(bench->commits, 1);
    owner_committed(&bench->delivery.owner, COMMIT_DONE);
}

static int64_t gap_ms(size_t count, int64_t queued_ms, int max_attempts) {
    void *state;
    open_bench(&state);
    Bench *bench = state;
    commit_the_first(bench, count, queued_ms, max_attempts);
    finish(bench, &bench->jobs[1]);
    while (bench->commits == 1)
        advance(bench, 1);
    int64_t gap = bench->now_ms - START_MS;
    close_bench(&state);
    return gap;
}

static void transactions_grow_with_the_queue(UNUSED void **state) {
    assert_int_equal(gap_ms(2, 2000, 3), 0);
    assert_int_equal(gap_ms(9, 0, 3), 200);
    assert_int_equal(gap_ms(9, 2000, 3), 500);
    assert_int_equal(gap_ms(9, 60000, 3), 1000);
    assert_int_equal(gap_ms(9, 60000, 1), 200);
}

static void a_full_transaction_does_not_wait(void **state) {
    Bench *bench = *state;
    commit_the_first(bench, JOBS, 60000, 3);
    for (size_t i = 1; bench->commits == 1; i++)
        finish(bench, &bench->jobs[i]);
    assert_int_equal(bench->delivery.owner.commit.entry_count, 256);
}

#define ON_A_BENCH(test) cmocka_unit_test_setup_teardown(test, open_bench, close_bench)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_A_BENCH(a_first_attempt_is_counted_just_after_its_start),
        ON_A_BENCH(a_quick_job_is_counted_only_if_its_transaction_fails),
        ON_A_BENCH(a_job_with_network_access_is_counted_before_its_start),
        ON_A_BENCH(a_job_with_network_access_waits_for_kafka_to_count_it),
        ON_A_BENCH(kafka_counts_a_harmless_attempt_only_if_it_lasts),
        ON_A_BENCH(a_reader_that_goes_back_makes_the_owner_rejoin),
        cmocka_unit_test(transactions_grow_with_the_queue),
        ON_A_BENCH(a_full_transaction_does_not_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
