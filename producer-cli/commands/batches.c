#include "producer-cli/client/report/batch_list.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/print.h"

static const Option options[] = {
    {"json", NULL, "Print each batch as a line of JSON"},
    {"local", NULL, "List the batches that ran on this machine"},
    {0},
};

static int list(Call *call, Error *error) {
    AUTO(history_close) History history = {0};
    json_auto_t *batches = NULL;
    int r;
    if ((r = history_open(&history, call->settings, call_has(call, "local"), NULL, error)) < 0 ||
        (r = batch_list_read(&history, &batches, error)) < 0)
        return r;
    if (json_array_size(batches) == 0)
        say("there is no batch%s", history.cluster ? "; local ones need --local" : "");
    else if (!call_has(call, "json"))
        printf("%-24s %9s  %-6s  %s\n", "UPDATED", "JOBS", "SENT", "BATCH");
    size_t i;
    json_t *batch;
    json_array_foreach (batches, i, batch) {
        if (call_has(call, "json"))
            print_json(json_incref(batch));
        else
            print_line("%-24s %9lld  %-6s  %s", json_text_at(batch, "updated"),
                       json_number_at(batch, "jobs"),
                       json_is_true(json_object_get(batch, "sent")) ? "all" : "partly",
                       json_text_at(batch, "batch"));
    }
    return 0;
}

const Command command_batches = {
    .name = "batches",
    .summary = "List the batches, the latest first",
    .details = "These are the batches of 'mayfly submit' and of the Python client's map.\n"
               "'mayfly status BATCH' says how far one has come.",
    .example = "mayfly batches | head",
    .options = {options},
    .run = list,
};
