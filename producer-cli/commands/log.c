#include <fcntl.h>
#include <string.h>

#include "common/avro/codec.h"
#include "common/avro/container.h"
#include "common/base/text.h"
#include "producer-cli/client/host/caller.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/client/report/audit_list.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/audit_view.h"
#include "producer-cli/commands/output/print.h"

#define EXPORT_BLOCK_BYTES MIB

static const Option options[] = {
    {"session", "NAME", "Only this agent session"},
    {"batch", "NAME", "Only this batch"},
    {"status", "STATUS,...", "Only runs with such a status; not-ok is all but ok"},
    {"json", NULL, "Print each audit record as a line of JSON"},
    {"export", "FILE", "Write the records to an Avro container file; - is stdout"},
    {"local", NULL, "Read this machine's audit file"},
    {0},
};

static int print_all(AuditList *listing, bool as_json, Error *error) {
    for (size_t i = 0; i < listing->count && !ferror(stdout); i++) {
        Bytes record = {0};
        AUTO(audit_free) Audit *audit = NULL;
        int r = audit_list_read(listing, i, &record, error);
        if (r < 0 || (as_json && (r = audit_decode(schema_of_audit(), record, &audit, error)) < 0))
            return r;
        if (audit)
            print_json(audit_to_json(audit));
        else
            fwrite(record.data, 1, record.size, stdout);
    }
    return 0;
}

static int export_all(AuditList *listing, const char *path, Error *error) {
    AUTO(close)
    int fd = text_equal(path, "-") ? dup(STDOUT_FILENO)
                                   : caller_open_file(path, O_WRONLY | O_TRUNC, 0666);
    if (fd < 0)
        return error_set(error, fd, "%s: %s", path, strerror(-fd));
    ContainerWriter writer;
    AUTO(buffer_clear) Buffer block = {0};
    int r = container_start(&writer, fd, schema_of_audit(), error);
    for (size_t i = 0, written = 0; r == 0 && i < listing->count; i++) {
        Bytes record = {0};
        if ((r = audit_list_read(listing, i, &record, error)) < 0)
            return r;
        buffer_append(&block, record.data, record.size);
        if (block.size >= EXPORT_BLOCK_BYTES || i + 1 == listing->count) {
            r = container_write(&writer, buffer_bytes(&block), i + 1 - written, error);
            written = i + 1;
            block.size = 0;
        }
    }
    if (r == 0)
        say("exported %zu audit records", listing->count);
    return r;
}

static int check_export(const Call *call, const char *path, Error *error) {
    AUTO(free) char *audit_file = local_audit_path(call->settings);
    AUTO(free) char *source = realpath(audit_file, NULL);
    AUTO(free) char *target = realpath(path, NULL);
    if (source && text_equal(source, target))
        return error_set(error, -EINVAL, "%s is the audit file itself; name another", path);
    if (text_equal(path, "-") && isatty(STDOUT_FILENO))
        return error_set(error, -EINVAL, "an export is binary, and stdout is a terminal");
    return 0;
}

static int list(Call *call, Error *error) {
    const char *export = call_value(call, "export");
    bool as_json = call_has(call, "json");
    AUTO(audit_list_clear) AuditList listing = {export || as_json ? audit_encode : audit_view_line};
    AUTO(history_close) History history = {0};
    AuditFilter filter = {.session = call_value(call, "session")};
    int r;
    if ((r = status_set_parse(&filter.statuses, call_values(call, "status"), error)) < 0 ||
        (export && (r = check_export(call, export, error)) < 0) ||
        (r = history_open(&history, call->settings, call_has(call, "local"),
                          call_value(call, "batch"), error)) < 0 ||
        (r = audit_list_load(&listing, &history, filter, error)) < 0)
        return r;
    if (listing.count == 0)
        say("no audit record matches%s", history.cluster ? "; local jobs need --local" : "");
    return export ? export_all(&listing, export, error) : print_all(&listing, as_json, error);
}

const Command command_log = {
    .name = "log",
    .summary = "List audit records, oldest first",
    .example = "mayfly log --session agent-42\nmayfly log --batch nightly --export nightly.avro",
    .options = {options},
    .run = list,
};
