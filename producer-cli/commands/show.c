#include "producer-cli/client/records/history.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/audit_view.h"
#include "producer-cli/commands/output/print.h"

static const Option options[] = {
    {"batch", "NAME", "The job's batch; without it, the latest run of that id"},
    {"json", NULL, "Print the whole audit record as JSON"},
    {"local", NULL, "Read this machine's audit file"},
    {0},
};

static int show(Call *call, Error *error) {
    AUTO(audit_free) Audit *audit = NULL;
    int r = history_find_audit(call->settings, call_has(call, "local"), call_value(call, "batch"),
                               call->operands.items[0], &audit, error);
    if (r < 0)
        return r;
    if (call_has(call, "json"))
        print_json(audit_to_json(audit));
    else
        audit_view_print(audit);
    return 0;
}

const Command command_show = {
    .name = "show",
    .operands = "ID",
    .summary = "Show what a job ran, what it was given and what it printed",
    .example = "mayfly show --batch nightly HumanEval/7",
    .options = {options},
    .operands_min = 1,
    .operands_max = 1,
    .run = show,
};
