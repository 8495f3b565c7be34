#include "producer-cli/gateway/judge0/zip.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>

#include "common/base/text.h"

enum { CHUNK_BYTES = 64 * 1024 };

static int damaged(struct archive *archive, Error *error) {
    return error_set(error, -EINVAL, "is not a zip archive that can be read (%s)",
                     archive_error_string(archive) ?: "a name is not UTF-8");
}

static int read_content(struct archive *archive, size_t room, Buffer *out, Error *error) {
    la_ssize_t size;
    while ((size = archive_read_data(archive, buffer_reserve(out, CHUNK_BYTES), CHUNK_BYTES)) > 0)
        if ((out->size += (size_t)size) > room)
            return error_set(error, -EINVAL, "unpacks to over %s", size_text(ZIP_MAX_BYTES).text);
    return size < 0 ? damaged(archive, error) : 0;
}

static int read_entries(struct archive *archive, Job *job, Error *error) {
    AUTO(buffer_clear) Buffer content = {0};
    struct archive_entry *entry;
    int state;
    for (size_t count = 0, room = ZIP_MAX_BYTES;
         (state = archive_read_next_header(archive, &entry)) == ARCHIVE_OK;) {
        const char *path = archive_entry_pathname(entry);
        if (!path)
            return damaged(archive, error);
        if (++count > JOB_MAX_FILES)
            return error_set(error, -EINVAL, "has over %d entries", JOB_MAX_FILES);
        bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
        if (!is_folder && archive_entry_filetype(entry) != AE_IFREG)
            return error_set(error, -EINVAL, "%.200s is neither a file nor a folder", path);
        content.size = 0;
        if (read_content(archive, room, &content, error) < 0)
            return -EINVAL;
        room -= content.size;
        if (is_folder)
            continue;
        JobFile file = {arena_text(&job->arena, path + 2 * text_starts_with(path, "./")),
                        {arena_bytes(&job->arena, buffer_bytes(&content))},
                        .executable = archive_entry_perm(entry) & 0111,
                        .writable = true};
        *LIST_ADD(&job->arena, &job->files) = file;
    }
    return state == ARCHIVE_EOF ? 0 : damaged(archive, error);
}

int zip_add_files(Bytes zip, Job *job, Error *error) {
    /* libarchive gives names in the locale's encoding. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t before = uselocale(utf8);
    struct archive *archive = archive_read_new();
    archive_read_support_format_zip_seekable(archive);
    int r = archive_read_open_memory(archive, zip.data, zip.size) == ARCHIVE_OK
                ? read_entries(archive, job, error)
                : damaged(archive, error);
    archive_read_free(archive);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    return r;
}
