#include <fcntl.h>
#include <string.h>

#include "common/avro/codec.h"
#include "common/avro/container.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/client/host/caller.h"
#include "producer-cli/client/records/history.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/commands/output/audit_view.h"
#include "producer-cli/commands/output/print.h"

#define EXPORT_BLOCK_BYTES MIB

static const Option options[] = {
    {"session", "NAME", "Only this agent session"},
    {"batch", "NAME", "Only this batch"},
    {"json", NULL, "Print each audit record as a line of JSON"},
    {"export", "FILE", "Write the records to an Avro container file; - is stdout"},
    {"local", NULL, "Read this machine's audit file"},
    {0},
};

typedef struct LogEntry {
    int64_t time_ms;
    uint64_t place;
} LogEntry;

/* Partitions are read in no order, so the records wait on disk until they can be sorted. */
typedef struct LogListing {
    bool whole; /* The spool holds Avro, as opposed to printed lines. */
    Spool spool;
    Buffer entries;
} LogListing;

static void listing_clear_at_exit(LogListing *listing) {
    spool_clear(&listing->spool);
    buffer_clear(&listing->entries);
}

static int add(Audit *audit, void *context, Error *error) {
    LogListing *listing = context;
    AUTO(buffer_clear) Buffer record = {0};
    (listing->whole ? audit_encode : audit_view_line)(audit, &record);
    LogEntry entry = {audit_time_ms(audit), listing->spool.size};
    buffer_append(&listing->entries, &entry, sizeof entry);
    return spool_add(&listing->spool, buffer_bytes(&record), error);
}

static int earlier_first(const void *a, const void *b) {
    const LogEntry *first = a;
    const LogEntry *second = b;
    if (first->time_ms != second->time_ms)
        return first->time_ms < second->time_ms ? -1 : 1;
    return (first->place > second->place) - (first->place < second->place);
}

static size_t count_of(const LogListing *listing) {
    return listing->entries.size / sizeof(LogEntry);
}

static int read_entry(LogListing *listing, size_t index, Bytes *record, Error *error) {
    uint64_t place = ((const LogEntry *)listing->entries.data)[index].place;
    return spool_read(&listing->spool, &place, record, error);
}

static int print_all(LogListing *listing, Error *error) {
    for (size_t i = 0; i < count_of(listing) && !ferror(stdout); i++) {
        Bytes record = {0};
        AUTO(audit_free) Audit *audit = NULL;
        int r = read_entry(listing, i, &record, error);
        if (r < 0 ||
            (listing->whole && (r = audit_decode(schema_of_audit(), record, &audit, error)) < 0))
            return r;
        if (audit)
            print_json(audit_to_json(audit));
        else
            fwrite(record.data, 1, record.size, stdout);
    }
    return 0;
}

static int export_all(LogListing *listing, const char *path, Error *error) {
    AUTO(close)
    int fd = text_equal(path, "-") ? dup(STDOUT_FILENO)
                                   : caller_open_file(path, O_WRONLY | O_TRUNC, 0666);
    if (fd < 0)
        return error_set(error, fd, "%s: %s", path, strerror(-fd));
    ContainerWriter writer;
    AUTO(buffer_clear) Buffer block = {0};
    int r = container_start(&writer, fd, schema_of_audit(), error);
    for (size_t i = 0, written = 0; r == 0 && i < count_of(listing); i++) {
        Bytes record = {0};
        if ((r = read_entry(listing, i, &record, error)) < 0)
            return r;
        buffer_append(&block, record.data, record.size);
        if (block.size >= EXPORT_BLOCK_BYTES || i + 1 == count_of(listing)) {
            r = container_write(&writer, buffer_bytes(&block), i + 1 - written, error);
            written = i + 1;
            block.size = 0;
        }
    }
    if (r == 0)
        say("exported %zu audit records", count_of(listing));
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
    AUTO(listing_clear) LogListing listing = {.whole = export || call_has(call, "json")};
    AUTO(history_close) History history = {0};
    AuditFilter filter = {.session = call_value(call, "session")};
    int r;
    if ((export && (r = check_export(call, export, error)) < 0) ||
        (r = history_open(&history, call->settings, call_has(call, "local"),
                          call_value(call, "batch"), error)) < 0 ||
        (r = history_each_audit(&history, filter, add, &listing, error)) < 0)
        return r;
    if (count_of(&listing))
        qsort(listing.entries.data, count_of(&listing), sizeof(LogEntry), earlier_first);
    else
        say("no audit record matches%s", history.cluster ? "; local jobs need --local" : "");
    return export ? export_all(&listing, export, error) : print_all(&listing, error);
}

const Command command_log = {
    .name = "log",
    .summary = "List audit records, oldest first",
    .example = "mayfly log --session agent-42\nmayfly log --batch nightly --export nightly.avro",
    .options = {options},
    .run = list,
};
