#include "producer-cli/commands/batch/summary_view.h"

#include "common/base/text.h"
#include "common/model/result.h"
#include "producer-cli/commands/output/print.h"

enum { CAUSES_SHOWN_MAX = 15 };

static void print_counts(const json_t *summary, bool verdicts) {
    for (int i = 0; i < STATUS_COUNT; i++) {
        Status status = (STATUS_OK + i) % STATUS_COUNT;
        long long count = json_number_at(json_object_get(summary, "counts"), status_name(status));
        if (!count || status_is_verdict(status) != verdicts)
            continue;
        printf("  %-14s %8lld", status_name(status), count);
        if (verdicts)
            printf("  %5.1f%%",
                   100.0 * (double)count / (double)json_number_at(summary, "verdicts"));
        puts(status == STATUS_ERROR ? "  (the platform's fault, not the program's)" : "");
    }
}

static void print_mean_score(const json_t *summary) {
    long long count = json_number_at(summary, "with_score");
    long long verdicts = json_number_at(summary, "verdicts");
    if (count == 0)
        return;
    printf("Mean score: %.4f", json_real_value(json_object_get(summary, "mean_score")));
    if (count < verdicts)
        printf(" (of %lld jobs; nothing was judged in the other %lld)", count, verdicts - count);
    putchar('\n');
}

static void print_failure(const json_t *failure) {
    const json_t *ids = json_object_get(failure, "ids");
    AUTO(buffer_clear) Buffer listed = {0};
    for (size_t i = 0; i < json_array_size(ids); i++)
        buffer_printf(&listed, "%s%s", i ? ", " : "", json_string_value(json_array_get(ids, i)));
    long long count = json_number_at(failure, "count");
    print_line("  %8lld  %-13s %s: %s%s", count, json_text_at(failure, "status"),
               json_text_at(failure, "cause"), buffer_bytes(&listed).data,
               count > (long long)json_array_size(ids) ? ", ..." : "");
    if (!text_equal(json_text_at(failure, "example"), json_text_at(failure, "cause")))
        print_line("%12s| %s", "", json_text_at(failure, "example"));
}

static void print_failures(const json_t *failures) {
    size_t count = json_array_size(failures);
    if (count)
        puts("Failures by cause:");
    for (size_t i = 0; i < count && i < CAUSES_SHOWN_MAX; i++)
        print_failure(json_array_get(failures, i));
    if (count > CAUSES_SHOWN_MAX)
        printf("  and %zu more causes; --json lists them all\n", count - CAUSES_SHOWN_MAX);
}

static void print_times(const json_t *summary, const char *title, const char *field) {
    const char *rank;
    json_t *ms;
    printf("%s:", title);
    json_object_foreach (json_object_get(summary, field), rank, ms)
        printf("  %s %lld ms", rank, json_integer_value(ms));
    putchar('\n');
}

static void print_scores(json_t *summary) {
    const char *name;
    json_t *value;
    long long scored = 0;
    long long fewest = 0;
    long long most = 0;
    json_t *groups = json_object_get(summary, "groups");
    json_object_foreach (groups, name, value) {
        long long samples = json_number_at(value, "samples");
        scored += samples > 0;
        fewest = samples && (!fewest || samples < fewest) ? samples : fewest;
        most = samples > most ? samples : most;
    }
    print_line("By %s (groups: %lld, verdicts in each: %lld to %lld)", json_text_at(summary, "by"),
               scored, fewest, most);
    json_object_foreach (json_object_get(summary, "pass_at_k"), name, value)
        printf("  pass@%-9s %8.4f\n", name, json_real_value(value));
    if ((long long)json_object_size(groups) > scored)
        printf("  Groups left out for having no verdict: %lld\n",
               (long long)json_object_size(groups) - scored);
    if (json_number_at(summary, "unlabelled"))
        printf("  Jobs left out for lacking the label: %lld\n",
               json_number_at(summary, "unlabelled"));
}

void summary_view_print(json_t *summary) {
    print_line("Batch %s: %lld jobs", json_text_at(summary, "batch"),
               json_number_at(summary, "total"));
    print_counts(summary, true);
    if (json_number_at(summary, "unscored") || json_number_at(summary, "missing")) {
        puts("Not scored:");
        print_counts(summary, false);
        if (json_number_at(summary, "missing"))
            printf("  %-14s %8lld\n", "no result yet", json_number_at(summary, "missing"));
    }
    print_mean_score(summary);
    print_failures(json_object_get(summary, "failures"));
    if (json_number_at(summary, "verdicts")) {
        print_times(summary, "Wall time", "wall_ms");
        print_times(summary, "CPU time", "cpu_ms");
        puts("Slowest:");
    }
    size_t i;
    json_t *job;
    json_array_foreach (json_object_get(summary, "slowest"), i, job)
        print_line("  %8lld ms  %-13s %s", json_number_at(job, "wall_ms"),
                   json_text_at(job, "status"), json_text_at(job, "id"));
    if (json_object_get(summary, "by"))
        print_scores(summary);
    if (json_is_false(json_object_get(summary, "finished")))
        puts("The batch is unfinished: these figures cover only the results so far.");
}
