#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/units.h"
#include "producer-cli/client/calls/running.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/print.h"

#define COLUMNS "%-24s %-8s %-9s %-18s %s"

static const Option options[] = {
    {"local", NULL, "List this machine's episodes, and its jobs that stream"},
    {"quiet", NULL, "Print only the ids of episodes", 'q'},
    {"json", NULL, "Print a line of JSON for each"},
    {0},
};

static int list(Call *call, Error *error) {
    json_auto_t *jobs = NULL;
    int r = running_list(call->settings, call_has(call, "local"), &jobs, error);
    if (r < 0)
        return r;
    if (!call_has(call, "json") && !call_has(call, "quiet"))
        print_line(COLUMNS, "ID", "KIND", "AGE", "WORKER", "BATCH");
    size_t i;
    json_t *job;
    json_array_foreach (jobs, i, job) {
        const char *id = json_text_at(job, "id"), *batch = json_text_at(job, "batch");
        const char *worker = json_text_at(job, "worker");
        bool is_episode = json_is_true(json_object_get(job, "episode"));
        json_int_t started_ms = json_number_at(job, "started_ms");
        int64_t age_ms = MAX(clock_epoch_ms() - started_ms, 0) / 1000 * 1000;
        if (call_has(call, "json"))
            print_json(json_incref(job));
        else if (!call_has(call, "quiet"))
            print_line(COLUMNS, id, is_episode ? "episode" : "job", duration_text(age_ms).text,
                       worker, batch);
        else if (is_episode)
            print_line("%s", id);
    }
    return 0;
}

const Command command_ps = {
    .name = "ps",
    .operands = "",
    .summary = "List the open episodes and the running jobs",
    .example = "mayfly ps\nmayfly stop $(mayfly ps -q)",
    .options = {options},
    .run = list,
};
