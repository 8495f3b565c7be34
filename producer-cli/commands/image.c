/* mayfly image import, ls, push and rm: this machine's images. */
#include <jansson.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/image/import.h"
#include "common/store/image/pushed.h"
#include "producer-cli/commands/frame/command.h"

enum { SHORT_DIGEST_LENGTH = sizeof DIGEST_PREFIX - 1 + 12 };

static int run_import(Call *call, Error *error) {
    ImageRequest request = {.name = call->operands.items[0],
                            .source = call->operands.items[1],
                            .env = call_values(call, "env")};
    FOR_EACH (setting, request.env)
        if (**setting == '=' || !strchr(*setting, '='))
            return error_set(error, -EINVAL, "--env takes NAME=VALUE, not \"%s\"", *setting);

    ImageRecord record;
    int code = image_import(call->settings, &request, &call->arena, &record, error);
    if (code == 0)
        puts(record.digest);
    return code;
}

static void print_record_json(const ImageRecord *record) {
    json_auto_t *json = json_pack("{s:s, s:s}", "name", record->name, "digest", record->digest);
    if (record->source) {
        json_object_set_new(json, "source", json_string(record->source));
        json_object_set_new(json, "size_bytes", json_integer(record->size_bytes));
        json_object_set_new(json, "imported", json_string(time_text(record->imported_ms).text));
    }
    json_dumpf(json, stdout, 0);
    putchar('\n');
}

static void print_table(ImageRecords records) {
    int width = (int)strlen("NAME");
    FOR_EACH (record, records)
        if ((int)strlen(record->name) > width)
            width = (int)strlen(record->name);
    printf("%-*s  %-*s  %8s  %s\n", width, "NAME", SHORT_DIGEST_LENGTH, "DIGEST", "SIZE", "SOURCE");
    FOR_EACH (record, records) {
        AUTO(buffer_clear) Buffer source = {0};
        text_append_escaped(&source, bytes_of(record->source ?: "this machine's /usr"), "");
        AUTO(free) char *size = xasprintf("%.1fm", (double)record->size_bytes / (double)MIB);
        printf("%-*s  %.*s  %8s  %s\n", width, record->name, SHORT_DIGEST_LENGTH, record->digest,
               record->source ? size : "-", buffer_bytes(&source).data);
    }
}

static int run_ls(Call *call, Error *error) {
    const char *state_dir = call->settings->state_dir;
    AUTO(image_free) Image *host = NULL;
    ImageRecords records = {0};
    int code = image_resolve(state_dir, IMAGE_HOST, &host, error);
    if (code == 0)
        code = catalog_list(state_dir, &call->arena, &records, error);
    if (code < 0)
        return code;
    *LIST_ADD(&call->arena, &records) = (ImageRecord){host->name, host->digest};
    if (!call_has(call, "json")) {
        print_table(records);
        return 0;
    }
    FOR_EACH (record, records)
        print_record_json(record);
    return 0;
}

static int run_push(Call *call, Error *error) {
    const char *name = call->operands.items[0];
    AUTO(image_free) Image *image = NULL;
    AUTO(blob_store_free) BlobStore *store = NULL;
    int code = image_resolve(call->settings->state_dir, name, &image, error)
                   ?: blob_store_open(call->settings, &store, error);
    if (code < 0)
        return code;
    if (image->is_host)
        return error_set(error, -EINVAL,
                         "the image \"host\" is each machine's own, and cannot be pushed");
    blob_store_prepare(store);
    const char *folder = getenv("TMPDIR");
    code = image_push(store, image, folder && *folder ? folder : "/var/tmp", error);
    if (code == 0 && !digest_hex(name))
        code = blob_store_set_name(store, name, image->digest, error);
    if (code == 0)
        puts(image->digest);
    return code;
}

static int run_rm(Call *call, Error *error) {
    FOR_EACH (name, call->operands) {
        if (text_equal(*name, IMAGE_HOST))
            return error_set(error, -EINVAL, "the image \"host\" is built in");
        if (image_check_name(*name, error) < 0)
            return -EINVAL;
    }
    AUTO(close) int images_fd = catalog_lock(call->settings->state_dir, error);
    if (images_fd < 0)
        return images_fd;
    int status = 0;
    FOR_EACH (name, call->operands) {
        if (catalog_remove(images_fd, *name, error) < 0) {
            say("%s", error->text);
            status = EXIT_INCOMPLETE;
        }
    }
    catalog_sweep(images_fd, call->settings->state_dir);
    return status;
}

const Command command_image_import = {
    .name = "image import",
    .operands = "NAME SOURCE",
    .summary = "Install an image on this machine, and print its digest",
    .details = "SOURCE is a registry reference, an OCI layout, a `docker save` archive, a tar\n"
               "archive of a root file system, a folder, or - for an archive on stdin. Where a\n"
               "path holds several images, write PATH:TAG. An image with that name is replaced.",
    .example = "sudo mayfly image import python python:3.11-slim\n"
               "docker save my-tools | sudo mayfly image import tools -",
    .options = {(const Option[]){
        {"env", "NAME=VALUE", "Add a variable to the image's environment", 'e'},

        {0},
    }},
    .operands_min = 2,
    .operands_max = 2,
    .run = run_import,
};

const Command command_image_ls = {
    .name = "image ls",
    .operands = "",
    .summary = "List this machine's images",
    .example = "mayfly image ls --json",
    .options = {(const Option[]){{"json", NULL, "Print one JSON object per image"}, {0}}},
    .run = run_ls,
};

const Command command_image_push = {
    .name = "image push",
    .operands = "NAME",
    .summary = "Put one of this machine's images in the blob store, for every worker",
    .details = "A worker fetches it when a job first names it, by that name or by the digest that\n"
               "this prints. Layers that the store has already are not sent again.",
    .example = "mayfly image push python",
    .operands_min = 1,
    .operands_max = 1,
    .run = run_push,
};

const Command command_image_rm = {
    .name = "image rm",
    .operands = "NAME...",
    .summary = "Remove images from this machine",
    .details = "Running jobs keep their image. Its files then go at the next import or removal.",
    .example = "sudo mayfly image rm python",
    .operands_min = 1,
    .operands_max = OPERANDS_ANY,
    .run = run_rm,
};
