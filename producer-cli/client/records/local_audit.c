#include "producer-cli/client/records/local_audit.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/host/caller.h"

char *local_audit_path(const Settings *settings) {
    if (settings->audit_file)
        return xstrdup(settings->audit_file);
    const char *state = getenv("XDG_STATE_HOME");
    if (state && state[0] == '/')
        return xasprintf("%s/mayfly/audit.avro", state);
    const char *home = caller_home();
    return home ? xasprintf("%s/.local/state/mayfly/audit.avro", home)
                : xasprintf("%s/audit.avro", settings->state_dir);
}

static int open_for_adding(LocalAudit *file, const char *path, Error *error) {
    AUTO(free) char *copy = xstrdup(path);
    AUTO(close) int folder = caller_open_folder(dirname(copy));
    AUTO(close) int fd = folder < 0 ? folder : caller_open_file(path, O_RDWR | O_APPEND, 0600);
    if (fd < 0)
        return error_set(error, fd, "%s", strerror(-fd));
    int r = container_resume(&file->writer, fd, schema_of_audit(), error);
    if (r == 0)
        fd_take(&fd);
    return r;
}

static int set_aside(const char *path, Error *error) {
    for (unsigned number = 1;; number++) {
        AUTO(free) char *older = xasprintf("%s.%u", path, number);
        if (renameat2(AT_FDCWD, path, AT_FDCWD, older, RENAME_NOREPLACE) == 0 || errno == ENOENT)
            return 0;
        if (errno != EEXIST)
            return error_errno(error, "cannot rename it to %s", older);
    }
}

static char *parts_path(const Settings *settings) {
    AUTO(free) char *path = local_audit_path(settings);
    return xasprintf("%s.batches", path);
}

int local_audit_open(LocalAudit *file, const Settings *settings, Error *error) {
    *file = (LocalAudit){0};
    AUTO(free) char *path = local_audit_path(settings);
    AUTO(free) char *parts = parts_path(settings);
    if (access(path, F_OK) < 0) /* Whoever deleted the records meant their batches to go too. */
        unlink(parts);
    int r = open_for_adding(file, path, error);
    if (r == -EPROTO && (r = set_aside(path, error)) == 0)
        r = open_for_adding(file, path, error);
    if (r < 0)
        return error_wrap(error, r, "cannot keep audit records in %s (--audit-file names another)",
                          path);
    return 0;
}

int local_audit_append(LocalAudit *file, const Audit *audit, Error *error) {
    file->encoded.size = 0;
    audit_encode(audit, &file->encoded);
    int r = container_write(&file->writer, buffer_bytes(&file->encoded), 1, error);
    return r < 0 ? error_wrap(error, r, "cannot add to the audit file") : 0;
}

void local_audit_close(LocalAudit *file) {
    fd_close(&file->writer.fd);
    buffer_clear(&file->encoded);
}

static int read_records(FILE *file, LocalAuditVisit *visit, void *context, Error *error) {
    if (ungetc(getc(file), file) == EOF)
        return 0;
    AUTO(container_reader_free) ContainerReader *reader = NULL;
    int r = container_reader_new(file, &reader, error);
    Bytes record;
    while (r == 0 && (r = container_reader_next(reader, &record, error)) > 0)
        if ((r = visit(container_reader_schema(reader), record, context, error)) != 0)
            return r;
    /* The last block may be one that another process is writing just now. */
    return r < 0 && r != -ENODATA ? error_wrap(error, r, "the audit file is damaged") : 0;
}

int local_audit_read(const Settings *settings, LocalAuditVisit *visit, void *context,
                     Error *error) {
    AUTO(free) char *current = local_audit_path(settings);
    for (unsigned number = 1;; number++) {
        AUTO(free) char *older = xasprintf("%s.%u", current, number);
        const char *path = access(older, F_OK) == 0 ? older : current;
        FILE *file = fopen(path, "rbe");
        if (!file)
            return errno == ENOENT ? 0 : error_errno(error, "%s", path);
        int r = read_records(file, visit, context, error);
        fclose(file);
        if (r != 0 || path == current)
            return r;
    }
}

int local_audit_add_part(const Settings *settings, const char *batch, const char *first_id,
                         json_t *part, Error *error) {
    AUTO(free) char *path = parts_path(settings);
    json_auto_t *entry = json_pack("[ssOI]", batch, first_id, part, (json_int_t)clock_epoch_ms());
    AUTO(free) char *text = json_dumps(entry, JSON_COMPACT);
    /* The break comes first, so that a write which was cut short spoils no later line. */
    AUTO(free) char *line = xasprintf("\n%s", text);
    AUTO(close) int fd = caller_open_file(path, O_WRONLY | O_APPEND, 0600);
    int r = fd < 0 ? fd : fd_write_all(fd, bytes_of(line));
    return r < 0 ? error_set(error, r, "cannot add to %s: %s", path, strerror(-r)) : 0;
}

int local_audit_each_part(const Settings *settings,
                          void (*visit)(const LocalPart *part, void *context), void *context,
                          Error *error) {
    AUTO(free) char *path = parts_path(settings);
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? 0 : error_errno(error, "%s", path);
    AUTO(free) char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        json_auto_t *entry = json_loads(line, 0, NULL);
        LocalPart part = {.time_ms = json_integer_value(json_array_get(entry, 3))};
        if (json_unpack(entry, "[sso]", &part.batch, &part.first_id, &part.json) == 0)
            visit(&part, context);
    }
    fclose(file);
    return 0;
}
