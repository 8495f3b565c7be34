/* mayfly gc: deletes the blobs that nothing has used for a time. */
#include <inttypes.h>
#include <jansson.h>

#include "common/base/units.h"
#include "common/store/blob/store.h"
#include "producer-cli/commands/frame/command.h"

#define USUAL_TIME "30d"

static void report(const Call *call, const Garbage *garbage) {
    if (call_has(call, "json"))
        printf("{\"deleted\": %" PRIu64 ", \"deleted_bytes\": %" PRIu64 ", \"kept\": %" PRIu64
               "}\n",
               garbage->blobs, garbage->bytes, garbage->kept_blobs);
    else
        printf("%s %" PRIu64 " of %" PRIu64 " blobs, %.1fm.\n",
               garbage->is_dry_run ? "Would delete" : "Deleted", garbage->blobs,
               garbage->blobs + garbage->kept_blobs, (double)garbage->bytes / (double)MIB);
}

static int run_gc(Call *call, Error *error) {
    int64_t unused_ms = 0;
    if (duration_parse(call_value(call, "unused-for") ?: USUAL_TIME, &unused_ms, error) < 0)
        return error_wrap(error, -EINVAL, "--unused-for");
    Garbage garbage = {time(NULL) - unused_ms / 1000, call_has(call, "dry-run")};
    AUTO(blob_store_free) BlobStore *store = NULL;
    int code = blob_store_open(call->settings, &store, error)
                   ?: blob_store_collect(store, &garbage, error);
    if (code == 0)
        report(call, &garbage);
    return code;
}

const Command command_gc = {
    .name = "gc",
    .operands = "",
    .summary = "Delete the blobs that nothing has used for a time",
    .details =
        "Blobs are large inputs and outputs, snapshots, and images that were pushed or saved.\n"
        "A job whose blobs are gone cannot be replayed.",
    .example = "sudo mayfly gc --unused-for 90d --dry-run",
    .options = {(const Option[]){
        {"unused-for", "TIME",
         "Delete what was last used longer ago than this (default " USUAL_TIME ")"},
        {"dry-run", NULL, "Only say what would be deleted"},
        {"json", NULL, "Print the counts as JSON"},
        {0},
    }},
    .run = run_gc,
};
