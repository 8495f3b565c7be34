#include <string.h>

#include "producer-cli/client/report/outcomes.h"
#include "producer-cli/client/report/summary.h"
#include "producer-cli/commands/batch/summary_view.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/collect.h"
#include "producer-cli/commands/output/print.h"
#include "producer-cli/commands/output/progress.h"

#define DEFAULT_KS "1,5,10,100"

static const Option options[] = {
    {"wait", NULL, "Wait until every job has a result", 'w'},
    {"status", "STATUS,...", "Only results with such a status; not-ok is all but ok"},
    {"summary", NULL, "Print counts, the mean score, causes of failure and times instead"},
    {"by", "LABEL", "Group the summary by a label, and give pass@k"},
    {"pass-at", "K,...",
     "The values of k (default " DEFAULT_KS ", where there are enough samples)"},
    {"json", NULL, "Print the summary as JSON"},
    {"output-dir", "FOLDER", "Write collected files into FOLDER/ID/", 'o'},
    {"local", NULL, "Read this machine's audit file"},
    {0},
};

typedef LIST(int64_t) Numbers;

typedef struct Sink {
    Summary *summary; /* NULL: print each result. */
    const char *output_dir;
    LargeData *large;
    StatusSet statuses;
    Progress progress;
    bool lost_files;
} Sink;

static int take(Result *result, void *context, Error *error) {
    Sink *sink = context;
    if (!status_set_has(sink->statuses, result->run.status))
        return 0;
    if (sink->output_dir && collect_write_by_id(result, sink->output_dir, sink->large, error) < 0) {
        say("%s", error->text);
        sink->lost_files = true;
    }
    if (sink->summary)
        summary_add(sink->summary, result);
    else
        print_json(result_to_json(result));
    return ferror(stdout) ? print_flush(error) : 0;
}

static int show_progress(const Outcomes *outcomes, void *context, Error *error) {
    Progress *progress = &((Sink *)context)->progress;
    if (!progress->total)
        progress->done_at_start = outcomes->tally.done;
    progress->tally = outcomes->tally;
    progress->total = outcomes_total(outcomes);
    int r = print_flush(error);
    progress_draw(progress);
    return r;
}

static int parse_statuses(Call *call, Sink *sink, Error *error) {
    if (sink->summary && call_has(call, "status"))
        return error_set(error, -EINVAL,
                         "--status cannot go with a summary, which counts every job");
    return status_set_parse(&sink->statuses, call_values(call, "status"), error);
}

static int parse_ks(Call *call, Numbers *ks, Error *error) {
    const char *given = call_value(call, "pass-at");
    if (given && !call_has(call, "by"))
        return error_set(error, -EINVAL, "--pass-at needs --by, to say which jobs are one problem");
    AUTO(free) char *copy = xstrdup(given ? given : DEFAULT_KS);
    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        int64_t *k = LIST_ADD(&call->arena, ks);
        if (integer_parse(word, k, NULL) < 0 || *k < 1)
            return error_set(error, -EINVAL, "--pass-at: '%s' is not a whole number above 0", word);
    }
    return 0;
}

static int print_summary(Call *call, Summary *summary, const Outcomes *outcomes, Numbers ks,
                         Error *error) {
    if (summary->label && summary->unlabelled && summary->unlabelled == summary->tally.done)
        return error_set(error, -ENOENT, "no job of this batch has the label '%s'", summary->label);
    json_auto_t *json = summary_of_batch(summary, outcomes, ks.items, ks.count);
    if (call_has(call, "pass-at") &&
        json_object_size(json_object_get(json, "pass_at_k")) < ks.count)
        say("pass@k is left out where a group has fewer than k verdicts");
    progress_erase();
    if (call_has(call, "json"))
        print_json(json_incref(json));
    else
        summary_view_print(json);
    return 0;
}

static int results(Call *call, Error *error) {
    const char *batch = call->operands.items[0];
    AUTO(summary_clear) Summary summary = {.label = call_value(call, "by")};
    AUTO(large_data_clear) LargeData large = {.settings = call->settings};
    Sink sink = {call_has(call, "summary") || summary.label ? &summary : NULL,
                 call_value(call, "output-dir"), &large};
    AUTO(history_close) History history = {0};
    AUTO(outcomes_clear)
    Outcomes outcomes = {&history, call_has(call, "wait"), take, show_progress, &sink};
    progress_start(&sink.progress, 0);
    Numbers ks = {0};
    int r;
    if ((r = parse_ks(call, &ks, error)) < 0 || (r = parse_statuses(call, &sink, error)) < 0 ||
        (r = history_open(&history, call->settings, call_has(call, "local"), batch, error)) < 0 ||
        (r = outcomes_read(&outcomes, error)) < 0 ||
        (sink.summary && (r = print_summary(call, &summary, &outcomes, ks, error)) < 0) ||
        (r = print_flush(error)) < 0)
        return r;

    if (outcomes.wait && !sink.summary)
        progress_finish(&(Progress){outcomes.tally, outcomes_total(&outcomes),
                                    .started_ms = sink.progress.started_ms},
                        batch);
    if (outcomes_missing(&outcomes))
        say("%zu of %zu jobs have no result yet; --wait waits for them",
            outcomes_missing(&outcomes), outcomes_total(&outcomes));
    if (outcomes_unsent(&outcomes))
        say("%zu of %zu jobs have not been sent; if their sender has stopped, run it again "
            "with this batch's name",
            outcomes_unsent(&outcomes), outcomes_total(&outcomes));
    else if (!outcomes_is_sent(&outcomes))
        say("the batch is unfinished: its sender has more jobs, or stopped before it had sent all");
    return sink.lost_files || (outcomes.wait && !outcomes_is_sent(&outcomes)) ? EXIT_INCOMPLETE : 0;
}

const Command command_results = {
    .name = "results",
    .operands = "BATCH",
    .summary = "Print a batch's results, or a summary of them",
    .details = "Each job appears once: with its first verdict, or else with its latest result.\n"
               "A summary never counts a rejected, cancelled or errored job as a wrong answer.",
    .example = "mayfly results nightly --wait > results.jsonl\n"
               "mayfly results nightly --status timeout,memory_limit\n"
               "mayfly results nightly --summary --by task",
    .options = {options},
    .operands_min = 1,
    .operands_max = 1,
    .run = results,
};
