#include "producer-cli/commands/batch/summary_view.h"

#include "common/model/result.h"
#include "producer-cli/commands/output/print.h"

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
