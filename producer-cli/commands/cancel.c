#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/remote/call.h"
#include "producer-cli/commands/frame/command.h"

static const Option options[] = {
    {"batch", "NAME", "The batch; required"},
    {0},
};

static int cancel(Call *call, Error *error) {
    const char *batch = call_value(call, "batch");
    const char *id = call->operands.count ? call->operands.items[0] : NULL;
    if (!batch)
        return error_set(error, -EINVAL,
                         "cancel needs --batch NAME; 'mayfly status' shows the "
                         "batch of each running job");
    AUTO(cluster_free) Cluster *cluster = NULL;
    int r;
    if (call->settings->url)
        r = remote_json(call->settings,
                        (RemoteCall){"DELETE", remote_cancel_path(&call->arena, batch, id)}, NULL,
                        error);
    else if ((r = cluster_open(&cluster, call->settings, error)) == 0)
        r = cluster_cancel(cluster, batch, id, (Source){0}, error);
    if (r < 0)
        return r;
    if (id)
        say("cancelled job %s of batch %s, unless it had ended", id, batch);
    else
        say("cancelled the queued and running jobs of batch %s", batch);

    AUTO(manifest_clear) Manifest manifest = {0};
    if (!id && cluster &&
        manifest_load(&manifest, cluster->reader, cluster->topics, batch, error) == 0)
        say("no 'submit' or 'map' has sent a batch of that name; see 'mayfly status BATCH'");
    return 0;
}

const Command command_cancel = {
    .name = "cancel",
    .operands = "[ID]",
    .summary = "Cancel one job of a batch, or all of them",
    .details =
        "Running jobs are stopped, and queued ones get the status cancelled. It covers only\n"
        "what was submitted before it, so the batch can be resumed afterwards.",
    .example = "mayfly cancel --batch nightly\nmayfly cancel --batch nightly HumanEval/7",
    .options = {options},
    .operands_max = 1,
    .run = cancel,
};
