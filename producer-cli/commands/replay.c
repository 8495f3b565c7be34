#include "producer-cli/client/report/replay.h"
#include "producer-cli/client/client.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/commands/episode/follow.h"
#include "producer-cli/commands/output/print.h"

static const Option options[] = {
    {"batch", "NAME", "The job's batch; without it, the latest run of that id"},
    {"json", NULL, "Print the comparison and the new result as JSON"},
    {"local", NULL, "Read this machine's audit file, and use its jail"},
    {0},
};

static void print_as_text(const Result *before, const Result *after, Differences differences) {
    print_line("Replayed %s as %s of batch %s.", after->replay_of, after->id, after->batch);
    if (replay_image_changed(before, after))
        print_line("The image has changed, from %s to %s.", before->image_digest,
                   after->image_digest);
    if (!status_is_verdict(after->run.status)) { /* Nothing is known of the program. */
        print_line("The replay got no verdict: %s", after->run.message);
        if (differences.count)
            return;
    }
    if (differences.count == 0)
        printf("Status (%s) and %s match.\n", status_name(after->run.status),
               after->tests.count ? "tests" : "output");
    FOR_EACH (difference, differences) {
        print_line("Differs: %s", difference->what);
        print_line("  - %s", difference->before);
        print_line("  + %s", difference->after);
    }
}

static int replay(Call *call, Error *error) {
    bool local = call_has(call, "local");
    const char *id = call->operands.items[0];
    AUTO(audit_free) Audit *audit = NULL;
    int r = history_find_audit(call->settings, local, call_value(call, "batch"), id, &audit, error);
    if (r < 0)
        return r;
    AUTO(job_free) Job *job = NULL;
    if ((r = replay_job(audit, &job, error)) < 0)
        return r;

    AUTO(client_close) Client *client = NULL;
    AUTO(result_free) Result *result = NULL;
    if ((r = client_open(&client, call->settings, (ClientOptions){local, .one_at_a_time = true},
                         error)) < 0)
        return r;
    interrupt_catch();
    Differences differences = {0};
    r = audit->job->episode
            ? follow_calls(call, client, TAKE(job), audit->calls, &differences, &result, error)
            : client_run_and_wait(client, TAKE(job), &result, error);
    if (r < 0)
        return r;
    if (!audit->job->episode)
        differences = differences_between(audit->result, result, &call->arena);
    if (call_has(call, "json"))
        print_json(replay_to_json(audit->result, result, differences));
    else
        print_as_text(audit->result, result, differences);
    return differences.count ? EXIT_INCOMPLETE : 0;
}

const Command command_replay = {
    .name = "replay",
    .operands = "ID",
    .summary = "Run an audited job again, and show what differs",
    .details = "The job gets a new id and batch, and the same code, inputs, hosts and secrets.\n"
               "An episode's calls run in order, up to the first whose outcome differs.\n"
               "Exits 0 if status and output match, and 1 if they do not.",
    .example = "mayfly replay --batch nightly HumanEval/7",
    .options = {options},
    .operands_min = 1,
    .operands_max = 1,
    .run = replay,
};
