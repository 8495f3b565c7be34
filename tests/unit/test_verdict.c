/* The ends that a test cannot safely bring about on a real host. */
#include "tests/unit/unit.h"

#include "worker/run/judge/verdict.h"

static void assert_verdict(JailOutcome outcome, Status status, const char *reason) {
    AUTO(arena_clear) Arena arena = {0};
    Evidence evidence = {.plan = &(Plan){0},
                         .subject = "It",
                         .limits_field = "limits",
                         .command = "a",
                         .limits = &(Limits){.timeout_ms = some_long(1000)},
                         .spec = &(JailSpec){.limits.timeout_ms = 1000},
                         .outcome = outcome};
    RunResult run = {0};
    verdict_reach(&evidence, &arena, &run);
    assert_int_equal(run.status, status);
    assert_string_equal(run.reason, reason);
    assert_false(run.exit_code.set);
}

static void a_timeout_stands_only_if_the_job_had_its_time(UNUSED void **state) {
    assert_verdict((JailOutcome){JAIL_TIMEOUT, .wall_us = 1000000}, STATUS_TIMEOUT, "timeout");
    assert_verdict((JailOutcome){JAIL_TIMEOUT, .wall_us = 3000000, .cpu_wait_us = 2000000},
                   STATUS_TIMEOUT, "timeout");
    assert_verdict((JailOutcome){JAIL_TIMEOUT, .wall_us = 4000000, .cpu_wait_us = 3500000},
                   STATUS_ERROR, "cpu_starved");
}

static void the_hosts_troubles_are_not_the_programs(UNUSED void **state) {
    assert_verdict((JailOutcome){JAIL_HOST_OOM}, STATUS_ERROR, "host_out_of_memory");
    assert_verdict((JailOutcome){JAIL_EXEC_FAILED, .failure_errno = ENFILE}, STATUS_ERROR,
                   "host_failed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_timeout_stands_only_if_the_job_had_its_time),
        cmocka_unit_test(the_hosts_troubles_are_not_the_programs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
