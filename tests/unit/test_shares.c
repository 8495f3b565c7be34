/* Whose turn it is, by the real script on a real Redis, with jobs that only take time. */
#include "tests/unit/support/clocked.h"

enum { SLOTS_MAX = 32, TICK_MS = 50, LEASE_MS = 600000, FLOWS_MAX = 24 };

typedef struct TestFlow {
    int tenant;
    int weight;
    int max_running;
    int length_ms;
    int waiting;
    int running;
    int most_running;
    int64_t busy_ms;
} TestFlow;

typedef struct Market {
    Clocked clocked;
    int records;
    struct {
        TestFlow *flow;
        int64_t ends_ms;
        char *seat;
    } slots[SLOTS_MAX];
} Market;

static int open_market(void **state) {
    Market *market = *state = xcalloc(1, sizeof *market);
    market->clocked = clocked_start();
    CLOCKED_COMMAND(&market->clocked, NULL, "SET p:restored 1");
    freeReplyObject(clocked_call(&market->clocked, "beat|w|%d|1|none|0", LEASE_MS));
    return 0;
}

static int close_market(void **state) {
    Market *market = *state;
    clocked_stop(&market->clocked);
    for (int i = 0; i < SLOTS_MAX; i++)
        free(market->slots[i].seat);
    free(market);
    return 0;
}

static void offer(Market *market, TestFlow *flows, int index, Lane lane) {
    TestFlow *flow = &flows[index];
    int record = market->records++;
    AUTO(freeReplyObject)
    redisReply *reply = clocked_call(
        &market->clocked,
        "claim|w|%d|t|jobs:0:%d:1|%d|%d|%08x%08x|0|0|0|3|0|0|0|%d|00000001%d %d|job", LEASE_MS,
        record, record, index, flow->tenant, index, lane, flow->weight, flow->max_running);
    assert_int_equal(script_answer(reply).kind, ANSWER_OFFERED);
    flow->waiting++;
}

/* Frees the slot, and fills it. Returns the flow that got it, or NULL. */
static TestFlow *refill(Market *market, TestFlow *flows, int index) {
    __typeof__(&market->slots[0]) slot = &market->slots[index];
    AUTO(free) char *ended = TAKE(slot->seat);
    if (slot->flow)
        TAKE(slot->flow)->running--;
    AUTO(freeReplyObject)
    redisReply *reply =
        clocked_call(&market->clocked, "take|w|%d|t|1|1|0|%s", LEASE_MS, ended ? ended : "");
    if (!reply->element[0]->elements)
        return NULL;
    const redisReply *job = reply->element[0]->element[0];
    TestFlow *flow = slot->flow = &flows[strtol(script_text_at(job, 2).data, NULL, 10)];
    slot->seat = xasprintf("%s%s", script_text_at(job, 3).data, script_text_at(job, 0).data);
    slot->ends_ms = market->clocked.now_ms + flow->length_ms;
    flow->waiting--;
    if (++flow->running > flow->most_running)
        flow->most_running = flow->running;
    return flow;
}

/* Every flow always has jobs waiting. */
static void run(Market *market, TestFlow *flows, int count, int slots, int length_ms) {
    for (int i = 0; i < count; i++)
        flows[i].busy_ms = 0;
    for (int time_ms = 0; time_ms < length_ms; time_ms += TICK_MS) {
        for (int i = 0; i < count; i++)
            while (flows[i].waiting < slots)
                offer(market, flows, i, LANE_BATCH);
        for (int i = 0; i < slots; i++)
            if (market->slots[i].ends_ms <= market->clocked.now_ms)
                refill(market, flows, i);
        for (int i = 0; i < count; i++)
            flows[i].busy_ms += (int64_t)flows[i].running * TICK_MS;
        clocked_advance(&market->clocked, TICK_MS);
    }
}

static void expect_share(const TestFlow *flow, int slots, int length_ms, int percent) {
    assert_in_range(flow->busy_ms * 100 / slots / length_ms, percent - 4, percent + 4);
}

static void a_new_batch_gets_half_at_once(void **state) {
    TestFlow flows[] = {{1, 1, 0, 200}, {1, 1, 0, 200}};
    run(*state, flows, 1, 8, 2000);
    run(*state, flows, 2, 8, 1000);
    expect_share(&flows[1], 8, 1000, 50);
}

static void batches_share_slots_and_not_starts(void **state) {
    TestFlow flows[] = {{1, 1, 0, 1000}, {1, 1, 0, 100}};
    run(*state, flows, 2, 8, 4000);
    expect_share(&flows[1], 8, 4000, 50);
}

static void more_batches_than_slots_take_turns(void **state) {
    TestFlow flows[FLOWS_MAX];
    for (int i = 0; i < FLOWS_MAX; i++)
        flows[i] = (TestFlow){1, 1, 0, 100};
    run(*state, flows, FLOWS_MAX, 2, 2400);
    for (int i = 0; i < FLOWS_MAX; i++)
        assert_int_equal(flows[i].busy_ms, 200);
}

static void tenants_share_by_weight_however_many_batches(void **state) {
    TestFlow flows[] = {{1, 3, 0, 200}, {2, 1, 0, 200}, {2, 1, 0, 400}, {2, 1, 0, 100}};
    run(*state, flows, 4, 8, 4000);
    expect_share(&flows[0], 8, 4000, 75);
}

static void weights_hold_with_fewer_slots_than_they_add_up_to(void **state) {
    TestFlow flows[] = {{1, 4, 0, 200}, {2, 1, 0, 200}};
    run(*state, flows, 2, 1, 20000);
    expect_share(&flows[0], 1, 20000, 80);
}

static void a_tenant_that_ran_alone_owes_nothing(void **state) {
    TestFlow flows[] = {{1, 1, 0, 200}, {2, 1, 0, 200}};
    run(*state, flows, 1, 8, 6000);
    run(*state, flows, 2, 8, 4000);
    expect_share(&flows[0], 8, 4000, 50);
}

static void a_limit_holds_and_leaves_the_rest_to_others(void **state) {
    TestFlow flows[] = {{1, 100, 2, 200}, {2, 1, 0, 200}};
    run(*state, flows, 1, 8, 1000);
    run(*state, flows, 2, 8, 2000);
    assert_int_equal(flows[0].most_running, 2);
    expect_share(&flows[0], 8, 2000, 25);
    expect_share(&flows[1], 8, 2000, 75);
}

static void an_interactive_job_goes_first(void **state) {
    TestFlow flows[] = {{1, 100, 0, 200}, {2, 1, 0, 200}};
    run(*state, flows, 1, 4, 1000);
    offer(*state, flows, 1, LANE_INTERACTIVE);
    assert_ptr_equal(refill(*state, flows, 0), &flows[1]);
}

#define IN_A_MARKET(test) cmocka_unit_test_setup_teardown(test, open_market, close_market)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_MARKET(a_new_batch_gets_half_at_once),
        IN_A_MARKET(batches_share_slots_and_not_starts),
        IN_A_MARKET(more_batches_than_slots_take_turns),
        IN_A_MARKET(tenants_share_by_weight_however_many_batches),
        IN_A_MARKET(weights_hold_with_fewer_slots_than_they_add_up_to),
        IN_A_MARKET(a_tenant_that_ran_alone_owes_nothing),
        IN_A_MARKET(a_limit_holds_and_leaves_the_rest_to_others),
        IN_A_MARKET(an_interactive_job_goes_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
