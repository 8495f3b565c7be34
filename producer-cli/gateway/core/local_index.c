#include "producer-cli/gateway/core/local_index.h"

#include <pthread.h>
#include <string.h>

#include "common/avro/codec.h"
#include "producer-cli/client/batch/id_table.h"
#include "producer-cli/client/records/local_audit.h"

typedef struct IndexedFile {
    FILE *file;
    ContainerReader *reader;
    off_t end; /* Of what has been indexed. Each block holds one record. */
} IndexedFile;

struct LocalIndex {
    pthread_mutex_t lock;
    char *path;
    bool has_current; /* The last of `files` is the one that grows. */
    Arena arena;
    LIST(IndexedFile) files;
    IdTable jobs; /* `mark` is the file's position in `files`, and `place` is in that file. */
};

LocalIndex *local_index_new(const Settings *settings) {
    LocalIndex *index = xcalloc(1, sizeof *index);
    pthread_mutex_init(&index->lock, NULL);
    index->path = local_audit_path(settings);
    return index;
}

/* Returns 0 at the end, and at a block that is still being written. */
static int read_next(IndexedFile *file, Audit **audit, Error *error) {
    Bytes record;
    int r = container_reader_next(file->reader, &record, error);
    if (r > 0 && audit_decode(container_reader_schema(file->reader), record, audit, error) < 0)
        r = -EBADMSG;
    return r == -ENODATA ? 0 : r < 0 ? error_wrap(error, r, "the audit file is damaged") : r;
}

static int read_news(LocalIndex *index, Error *error) {
    IndexedFile *file = &index->files.items[index->files.count - 1];
    for (fseeko(file->file, file->end, SEEK_SET);; file->end = ftello(file->file)) {
        AUTO(audit_free) Audit *audit = NULL;
        int r = read_next(file, &audit, error);
        if (r <= 0 || !audit)
            return r;
        const Result *result = audit->result;
        if (!result->batch || !result->id)
            continue;
        AUTO(free) char *name = job_name(result->batch, result->id);
        IdEntry *entry = id_table_add(&index->jobs, name, NULL);
        if (entry->state == ID_SETTLED)
            continue;
        entry->state = status_is_verdict(result->run.status) ? ID_SETTLED : ID_ANSWERED;
        entry->mark = index->files.count - 1;
        entry->place = (uint64_t)file->end;
    }
}

static int open_next(LocalIndex *index, Error *error) {
    AUTO(free) char *older = xasprintf("%s.%zu", index->path, index->files.count + 1);
    const char *path = access(older, F_OK) == 0 ? older : index->path;
    IndexedFile opened = {fopen(path, "rbe")};
    if (!opened.file)
        return error_errno(error, "%s", path);
    int r = container_reader_new(opened.file, &opened.reader, error);
    if (r < 0) {
        fclose(opened.file);
        return r;
    }
    opened.end = ftello(opened.file);
    *LIST_ADD(&index->arena, &index->files) = opened;
    index->has_current = path == index->path;
    return 0;
}

static int find(LocalIndex *index, const char *name, Audit **out, Error *error) {
    int r = index->files.count ? read_news(index, error) : 0;
    while (r == 0 && !index->has_current && (r = open_next(index, error)) == 0)
        r = read_news(index, error);
    const IdEntry *entry = id_table_find(&index->jobs, name);
    if (r < 0 || !entry)
        return r;
    IndexedFile *file = &index->files.items[entry->mark];
    fseeko(file->file, (off_t)entry->place, SEEK_SET);
    return read_next(file, out, error);
}

int local_index_find(LocalIndex *index, const char *batch, const char *id, Audit **out,
                     Error *error) {
    AUTO(free) char *name = job_name(batch, id);
    *out = NULL;
    pthread_mutex_lock(&index->lock);
    int r = find(index, name, out, error);
    pthread_mutex_unlock(&index->lock);
    return r < 0 ? r : 0;
}
