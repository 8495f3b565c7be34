#include "tests/unit/unit.h"

#include "common/base/scope.h"
#include "worker/delivery/admission.h"

static void every_resource_is_a_bound(UNUSED void **state) {
    const Resources halves[] = {{2, 1, 1}, {1, 2000, 1}, {1, 1, 500}};
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        Admission admission;
        admission_init(&admission, (Resources){4, 4000, 1000});
        Claim claims[] = {{halves[i]}, {halves[i]}, {halves[i]}};
        assert_true(admission_claim(&admission, &claims[0], NULL, 0));
        assert_true(admission_claim(&admission, &claims[1], NULL, 0));
        admission_release(&admission, &claims[2]);
        assert_false(admission_claim(&admission, &claims[2], NULL, 0));
        admission_release(&admission, &claims[0]);
        assert_true(admission_claim(&admission, &claims[2], NULL, 0));
    }
}

static void small_jobs_fill_a_gap_but_do_not_starve_a_large_one(UNUSED void **state) {
    Admission admission;
    admission_init(&admission, (Resources){8, 2000, 1000});
    Claim long_one = {{1, 1000, 1}, .worst_case_ms = 3600};
    Claim large = {{1, 2000, 1}, .worst_case_ms = 30};
    Claim small = {{1, 1000, 1}, .worst_case_ms = 30};
    assert_true(admission_claim(&admission, &long_one, NULL, 0));
    assert_false(admission_claim(&admission, &large, NULL, 0));

    assert_true(admission_claim(&admission, &small, &large, 3000));
    admission_release(&admission, &small);
    assert_false(admission_claim(&admission, &small, &large, 3590));
    admission_release(&admission, &long_one);
    assert_false(admission_claim(&admission, &small, &large, 3595));
    assert_true(admission_claim(&admission, &large, NULL, 3595));
}

static void a_job_does_not_overtake_behind_its_own_kind(UNUSED void **state) {
    Admission admission;
    admission_init(&admission, (Resources){8, 2000, 1000});
    Claim large = {{1, 2000, 1}, .worst_case_ms = 30};
    Claim first = {{1, 1000, 1}, .worst_case_ms = 30};
    Claim second = first;
    assert_true(admission_claim(&admission, &first, NULL, 7));
    assert_false(admission_claim(&admission, &second, &large, 7));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_resource_is_a_bound),
        cmocka_unit_test(small_jobs_fill_a_gap_but_do_not_starve_a_large_one),
        cmocka_unit_test(a_job_does_not_overtake_behind_its_own_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
