/* When the delivery state machine commits, and when it tells Redis of an attempt. */
#include "tests/unit/unit.h"
#include "worker/delivery/delivery.h"

enum { TICKETS = 400, START_MS = 1000000 };

typedef struct Bench {
    Delivery delivery;
    Ticket tickets[TICKETS];
    size_t count;
    int64_t now_ms;
    int keeps, commits;
} Bench;

static void ask(void *context, UNUSED Ticket *ticket, Request request) {
    ((Bench *)context)->keeps += request == REQUEST_KEEP;
}

static bool prepare(UNUSED void *context, UNUSED Ticket *ticket) {
    return true;
}

static bool admit(UNUSED void *context, UNUSED Ticket *ticket, UNUSED const Ticket *waiting) {
    return true;
}

static void ignore(UNUSED void *context, UNUSED Ticket *ticket) {
}

static void conclude(UNUSED void *context, Ticket *ticket, UNUSED Ending ending) {
    delivery_concluded(ticket, 1);
}

static void commit(void *context, UNUSED const Commit *commit) {
    ((Bench *)context)->commits++;
}

static void load(UNUSED void *context, UNUSED Mark *marks, UNUSED size_t count) {
}

static const DeliveryPorts ports = {
    .ask = ask,
    .prepare = prepare,
    .admit = admit,
    .start = ignore,
    .conclude = conclude,
    .commit = commit,
    .published = ignore,
    .load = load,
    .forget = ignore,
};

/* Steps until Redis has answered everything, and returns the wait that the last step asked for. */
static int64_t advance(Bench *bench, int64_t by_ms) {
    bench->now_ms += by_ms;
    for (;;) {
        int64_t wait_ms = delivery_step(&bench->delivery, bench->now_ms);
        bool answered = false;
        for (Ticket *ticket = bench->tickets; ticket < bench->tickets + bench->count; ticket++) {
            answered |= ticket->asking != REQUEST_NONE;
            if (ticket->asking)
                delivery_answered(&bench->delivery, ticket, (Answer){ANSWER_DONE});
        }
        if (!answered)
            return wait_ms;
    }
}

static int open_bench(void **state) {
    Bench *bench = *state = xcalloc(1, sizeof *bench);
    delivery_init(&bench->delivery, (DeliveryOptions){1, 60000, 1 << 20}, &ports, bench);
    delivery_assign(&bench->delivery, &(Place){LANE_BATCH}, 1);
    delivery_set_redis_up(&bench->delivery, true);
    advance(bench, START_MS);
    delivery_loaded(&bench->delivery, true);
    return 0;
}

static int close_bench(void **state) {
    delivery_clear(&((Bench *)*state)->delivery);
    free(*state);
    return 0;
}

static Ticket *add(Bench *bench, int64_t queued_ms, int max_attempts) {
    Ticket *ticket = &bench->tickets[bench->count];
    *ticket = (Ticket){.place = {LANE_BATCH},
                       .offset = (int64_t)bench->count++,
                       .received_ms = bench->now_ms - queued_ms,
                       .valid = true,
                       .max_attempts = max_attempts};
    assert_int_equal(delivery_offer(&bench->delivery, ticket->place, ticket->offset), OFFER_TAKE);
    delivery_accept(&bench->delivery, ticket);
    return ticket;
}

static void finish(Bench *bench, Ticket *ticket) {
    delivery_run_ended(&bench->delivery, ticket, OUTCOME_FINAL, true);
    advance(bench, 0);
}

static void a_first_attempt_is_counted_just_after_its_start(void **state) {
    Bench *bench = *state;
    const Ticket *ticket = add(bench, 0, 3);
    assert_int_equal(advance(bench, 0), DELIVERY_COUNT_DELAY_MS);
    assert_int_equal(ticket->state, TICKET_RUNNING);
    assert_int_equal(bench->keeps, 0);
    advance(bench, DELIVERY_COUNT_DELAY_MS);
    assert_int_equal(bench->keeps, 1);
}

static void a_quick_job_is_counted_only_if_its_transaction_fails(void **state) {
    Bench *bench = *state;
    Ticket *ticket = add(bench, 0, 3);
    advance(bench, 0);
    finish(bench, ticket);
    assert_int_equal(bench->commits, 1);
    advance(bench, DELIVERY_TICK_MS);
    assert_int_equal(bench->keeps, 0);
    delivery_committed(&bench->delivery, COMMIT_ABORTED);
    advance(bench, 0);
    assert_int_equal(bench->keeps, 1);
}

static void a_result_is_parked_only_after_its_count(void **state) {
    Bench *bench = *state;
    Ticket *ticket = add(bench, 0, 3);
    advance(bench, 0);
    delivery_revoke(&bench->delivery);
    finish(bench, ticket);
    assert_false(ticket->leased);
    assert_int_equal(bench->keeps, 1);
}

static void a_job_with_network_access_is_counted_before_its_start(void **state) {
    Bench *bench = *state;
    Ticket *ticket = add(bench, 0, 3);
    ticket->has_network = true;
    advance(bench, 0);
    assert_int_equal(ticket->state, TICKET_RUNNING);
    assert_int_equal(bench->keeps, 1);
}

/* Leaves the second of `count` jobs running, at the moment of the first one's transaction. */
static void commit_the_first(Bench *bench, size_t count, int64_t queued_ms, int max_attempts) {
    for (size_t i = 0; i < count; i++)
        add(bench, queued_ms, max_attempts);
    advance(bench, 0);
    finish(bench, &bench->tickets[0]);
    assert_int_equal(bench->commits, 1);
    delivery_committed(&bench->delivery, COMMIT_DONE);
}

static int64_t gap_ms(size_t count, int64_t queued_ms, int max_attempts) {
    void *state;
    open_bench(&state);
    Bench *bench = state;
    commit_the_first(bench, count, queued_ms, max_attempts);
    finish(bench, &bench->tickets[1]);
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
    commit_the_first(bench, TICKETS, 60000, 3);
    for (size_t i = 1; bench->commits == 1; i++)
        finish(bench, &bench->tickets[i]);
    assert_int_equal(bench->delivery.commit.ticket_count, 256);
}

#define ON_A_BENCH(test) cmocka_unit_test_setup_teardown(test, open_bench, close_bench)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_A_BENCH(a_first_attempt_is_counted_just_after_its_start),
        ON_A_BENCH(a_quick_job_is_counted_only_if_its_transaction_fails),
        ON_A_BENCH(a_result_is_parked_only_after_its_count),
        ON_A_BENCH(a_job_with_network_access_is_counted_before_its_start),
        cmocka_unit_test(transactions_grow_with_the_queue),
        ON_A_BENCH(a_full_transaction_does_not_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
