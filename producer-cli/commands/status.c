#include "common/base/clock.h"
#include "producer-cli/client/remote/call.h"
#include "producer-cli/client/report/fleet_state.h"
#include "producer-cli/client/report/outcomes.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/print.h"

enum { MISSING_SHOWN_MAX = 50 };

static const Option options[] = {
    {"json", NULL, "Print JSON, with every missing id"},
    {"local", NULL, "Read a batch from this machine's audit file"},
    {0},
};

static UnitText age_text(const json_t *object) {
    int64_t age_s = (clock_epoch_ms() - json_number_at(object, "started_ms")) / 1000;
    return duration_text(age_s > 0 ? age_s * 1000 : 0);
}

static void print_worker(const json_t *worker) {
    const json_t *running = json_object_get(worker, "running");
    print_line("  %s: %lld of %lld slots busy, up %s, version %s%s", json_text_at(worker, "name"),
               json_number_at(worker, "busy"), json_number_at(worker, "slots"),
               age_text(worker).text, json_text_at(worker, "version"),
               json_is_true(json_object_get(worker, "draining")) ? ", draining" : "");
    size_t i;
    const json_t *job;
    json_array_foreach (running, i, job)
        print_line("    running %s of batch %s, attempt %lld, for %s", json_text_at(job, "id"),
                   json_text_at(job, "batch"), json_number_at(job, "attempt"), age_text(job).text);
}

static int read_fleet(const Settings *settings, json_t **state, Error *error) {
    if (settings->url)
        return remote_json(settings, (RemoteCall){"GET", "/v1/fleet"}, state, error);
    AUTO(cluster_free) Cluster *cluster = NULL;
    int r = cluster_open(&cluster, settings, error);
    return r < 0 ? r : fleet_state_read(cluster, state, error);
}

static int fleet_status(Call *call, Error *error) {
    json_auto_t *state = NULL;
    int r = read_fleet(call->settings, &state, error);
    if (r < 0)
        return r;
    if (call_has(call, "json")) {
        print_json(json_incref(state));
        return 0;
    }
    const json_t *workers = json_object_get(state, "workers");
    const json_t *lanes = json_object_get(state, "backlog_by_lane");
    printf("Workers: %zu alive, running %lld jobs\n", json_array_size(workers),
           json_number_at(state, "running"));
    for (size_t i = 0; i < json_array_size(workers); i++)
        print_worker(json_array_get(workers, i));
    printf("Backlog: %lld jobs without a result (%lld batch, %lld interactive)\n",
           json_number_at(state, "backlog"), json_number_at(lanes, "batch"),
           json_number_at(lanes, "interactive"));
    return 0;
}

/* The ids are written as they are read, since there may be millions. */
static int print_batch_json(Outcomes *outcomes, Error *error) {
    json_auto_t *head = outcomes_to_json(outcomes);
    putchar('{');
    json_dumpf(head, stdout, JSON_EMBED | JSON_ENSURE_ASCII);
    fputs(", \"missing_ids\": [", stdout);
    uint64_t place = 0;
    const char *id;
    int r;
    for (size_t n = 0; (r = outcomes_next_missing(outcomes, &place, &id, error)) > 0; n++) {
        AUTO(json_decref) json_t *text = json_string(id);
        fputs(n ? ", " : "", stdout);
        json_dumpf(text ? text : json_null(), stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    }
    puts("]}");
    return r;
}

static int print_batch(Outcomes *outcomes, Error *error) {
    AUTO(buffer_clear) Buffer counts = {0};
    tally_describe(&outcomes->tally, &counts);
    print_line("Batch %s: %zu of %zu done: %s", outcomes->history->batch, outcomes->tally.done,
               outcomes_total(outcomes), counts.data);
    if (outcomes_unsent(outcomes))
        printf("Not sent: %zu; if no submit is running, repeat it with this --batch\n",
               outcomes_unsent(outcomes));
    else if (!outcomes_is_sent(outcomes))
        puts("Unfinished: its sender has more jobs, or stopped before it had sent all");
    size_t missing = outcomes_missing(outcomes);
    if (missing)
        printf("Missing: %zu\n", missing);
    uint64_t place = 0;
    const char *id;
    int r = 0;
    for (size_t n = 0;
         n < MISSING_SHOWN_MAX && (r = outcomes_next_missing(outcomes, &place, &id, error)) > 0;
         n++)
        print_line("  %s", id);
    if (missing > MISSING_SHOWN_MAX)
        printf("  and %zu more; --json lists them all\n", missing - MISSING_SHOWN_MAX);
    return r < 0 ? r : 0;
}

static int status(Call *call, Error *error) {
    bool local = call_has(call, "local");
    if (call->operands.count == 0 && local)
        return error_set(error, -EINVAL,
                         "--local needs a BATCH, since there is no fleet to show; "
                         "'mayfly batches --local' lists them");
    if (call->operands.count == 0)
        return fleet_status(call, error);
    AUTO(history_close) History history = {0};
    AUTO(outcomes_clear) Outcomes outcomes = {&history};
    int r = history_open(&history, call->settings, local, call->operands.items[0], error);
    if (r < 0 || (r = outcomes_read(&outcomes, error)) < 0)
        return r;
    return call_has(call, "json") ? print_batch_json(&outcomes, error)
                                  : print_batch(&outcomes, error);
}

const Command command_status = {
    .name = "status",
    .operands = "[BATCH]",
    .summary = "Show the workers and the backlog, or what a batch still lacks",
    .example = "mayfly status\nmayfly status nightly",
    .options = {options},
    .operands_max = 1,
    .run = status,
};
