#include "producer-cli/client/batch/spool.h"

#include <fcntl.h>

#include "common/avro/codec.h"

#define WRITING UINT64_MAX

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && folder[0] ? folder : "/tmp";
}

static int failure(Error *error) {
    if (errno == 0)
        errno = EIO;
    return error_errno(error, "cannot keep a temporary file in %s (TMPDIR names another folder)",
                       temporary_folder());
}

int temporary_file(Error *error) {
    AUTO(free) char *path = xasprintf("%s/mayfly-XXXXXX", temporary_folder());
    AUTO(close) int fd = mkostemp(path, O_CLOEXEC);
    return fd < 0 || unlink(path) < 0 ? failure(error) : fd_take(&fd);
}

static int create(Spool *spool, Error *error) {
    AUTO(close) int fd = temporary_file(error);
    if (fd < 0)
        return fd;
    if (!(spool->file = fdopen(fd, "w+")))
        return failure(error);
    fd_take(&fd);
    return 0;
}

int spool_add(Spool *spool, Bytes record, Error *error) {
    int r = spool->file ? 0 : create(spool, error);
    if (r < 0)
        return r;
    if (spool->position != WRITING && fseeko(spool->file, 0, SEEK_END) < 0)
        return failure(error);
    spool->position = WRITING;
    if (fwrite(&record.size, sizeof record.size, 1, spool->file) != 1 ||
        fwrite(record.data, 1, record.size, spool->file) != record.size)
        return failure(error);
    spool->size += sizeof record.size + record.size;
    return 0;
}

int spool_add_result(Spool *spool, const Result *result, Error *error) {
    spool->record.size = 0;
    result_encode(result, &spool->record);
    return spool_add(spool, buffer_bytes(&spool->record), error);
}

int spool_read(Spool *spool, uint64_t *place, Bytes *record, Error *error) {
    size_t size;
    errno = 0;
    spool->record.size = 0;
    if ((spool->position != *place && fseeko(spool->file, (off_t)*place, SEEK_SET) < 0) ||
        fread(&size, sizeof size, 1, spool->file) != 1 ||
        fread(buffer_reserve(&spool->record, size), 1, size, spool->file) != size)
        return failure(error);
    *record = (Bytes){spool->record.data, size};
    spool->position = *place += sizeof size + size;
    return 0;
}

int spool_read_job(Spool *spool, uint64_t *place, Job **job, Error *error) {
    Bytes record = {0};
    int r = spool_read(spool, place, &record, error);
    return r < 0 ? r : job_decode(schema_of_job(), record, job, error);
}

int spool_read_result(Spool *spool, uint64_t *place, Result **result, Error *error) {
    Bytes record = {0};
    int r = spool_read(spool, place, &record, error);
    return r < 0 ? r : result_decode(schema_of_result(), record, result, error);
}

void spool_clear(Spool *spool) {
    if (spool->file)
        fclose(spool->file);
    buffer_clear(&spool->record);
    *spool = (Spool){0};
}
