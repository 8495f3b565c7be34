/* Seeded simulations of the delivery protocol. MAYFLY_TEST_SEEDS sets the seeds per weather. */
#include <string.h>

#include "tests/unit/delivery/world.h"
#include "tests/unit/unit.h"

static uint64_t seed_count(void) {
    const char *text = getenv("MAYFLY_TEST_SEEDS");
    return text ? strtoull(text, NULL, 10) : 1000;
}

static void expect_promises_kept(uint64_t seed, Weather weather) {
    const char *broken = world_run(seed, weather, FLAW_NONE);
    if (broken)
        fail_msg("world_run(%llu, %#x, FLAW_NONE) breaks: %s", (unsigned long long)seed, weather,
                 broken);
}

static void expect_survival(Weather weather) {
    for (uint64_t seed = 1; seed <= seed_count(); seed++)
        expect_promises_kept(seed, weather);
}

static void test_scaling_restarts_no_job(UNUSED void **state) {
    expect_survival(WEATHER_REBALANCES);
    expect_survival(WEATHER_REBALANCES | WEATHER_BAD_COMMITS);
}

static void test_hand_backs_use_no_attempt(UNUSED void **state) {
    expect_survival(WEATHER_HAND_BACKS);
}

static void test_a_job_that_kills_workers_spares_its_neighbours(UNUSED void **state) {
    expect_survival(WEATHER_POISON);
}

static void test_redis_may_fail_or_forget(UNUSED void **state) {
    expect_survival(WEATHER_REDIS_OUTAGES);
    expect_survival(WEATHER_REDIS_FAILOVERS);
}

static void test_everything_at_once(UNUSED void **state) {
    expect_survival(WEATHER_ALL);
}

static void test_every_mix_of_weather(UNUSED void **state) {
    for (uint64_t seed = 1; seed <= 2 * seed_count(); seed++)
        expect_promises_kept(seed, (Weather)(seed & WEATHER_ALL));
}

static void test_each_planted_flaw_is_caught(UNUSED void **state) {
    static const struct {
        Weather weather;
        const char *promise;
    } expected[FLAW_COUNT] = {
        [FLAW_NO_FENCE] = {WEATHER_STALLS, "two results"},
        [FLAW_UNSTABLE_OFFSETS] = {WEATHER_ALL, "two results"},
        [FLAW_NO_METADATA] = {WEATHER_REBALANCES, "two results"},
        [FLAW_COMMIT_PAST_OPEN] = {WEATHER_CRASHES, "every record has a result"},
        [FLAW_UNKNOWN_MEANS_ABORTED] = {WEATHER_BAD_COMMITS, "two results"},
        [FLAW_NO_LEASES] = {WEATHER_REBALANCES, "restarts no job"},
        [FLAW_NO_PARKING] = {WEATHER_REBALANCES, "restarts no job"},
        [FLAW_DEATHS_FORGOTTEN] = {WEATHER_POISON, "neighbour"},
        [FLAW_NO_NOTES] = {WEATHER_CRASHES | WEATHER_REDIS_WIPES, "keeps to its attempts"},
        [FLAW_NO_RESTORING] = {WEATHER_REDIS_WIPES, "cancelled in the queue"},
        [FLAW_NO_SPANS] = {WEATHER_REBALANCES, "every record has a result"},
        [FLAW_NO_GRACE] = {WEATHER_REDIS_OUTAGES, "an outage restarts no job"},
        [FLAW_NO_PERMITS] = {WEATHER_CRASHES | WEATHER_REDIS_WIPES, "keeps to its attempts"},
        [FLAW_NO_LIMITS] = {WEATHER_BAD_COMMITS, "keeps to its limit"},
        [FLAW_STALE_OFFERS] = {WEATHER_REDIS_FAILOVERS, "keeps to its attempts"},
        [FLAW_FIRST_REFUSAL_STANDS] = {WEATHER_BAD_COMMITS, "is not rejected"},
    };
    for (Flaw flaw = FLAW_NONE + 1; flaw < FLAW_COUNT; flaw++) {
        const char *broken = NULL;
        for (uint64_t seed = 1; !broken || !strstr(broken, expected[flaw].promise); seed++) {
            if (seed > 3000)
                fail_msg("flaw %d is not caught by: %s", flaw, expected[flaw].promise);
            broken = world_run(seed, expected[flaw].weather, flaw);
        }
    }
}

static void test_the_model_of_redis_answers_as_the_script_does(UNUSED void **state) {
    redis_compare_with_script(seed_count() / 10 + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scaling_restarts_no_job),
        cmocka_unit_test(test_hand_backs_use_no_attempt),
        cmocka_unit_test(test_a_job_that_kills_workers_spares_its_neighbours),
        cmocka_unit_test(test_redis_may_fail_or_forget),
        cmocka_unit_test(test_everything_at_once),
        cmocka_unit_test(test_every_mix_of_weather),
        cmocka_unit_test(test_each_planted_flaw_is_caught),
        cmocka_unit_test(test_the_model_of_redis_answers_as_the_script_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
