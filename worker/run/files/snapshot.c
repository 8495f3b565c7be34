#include "worker/run/files/snapshot.h"

#include <archive.h>
#include <archive_entry.h>
#include <endian.h>
#include <jansson.h>
#include <limits.h>
#include <string.h>

#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/store/tree.h"

/* Leaves room in a jail's list for the job's own files. */
enum { MAX_FILES = JAIL_FILES_MAX / 2, MAX_NAME_BYTES = 16 << 20 };

/* What stands at a path, unless it is the index of one of the snapshot's files. */
enum { PLACE_FREE = -1, PLACE_FOLDER = -2, PLACE_JOB_FOLDER = -3, PLACE_JOB_FILE = -4 };

typedef struct TarParser {
    Bytes archive;
    struct archive *tar;
    TreeRules rules;
    TreeSize used;
    size_t name_bytes;
    json_t *places; /* From each path to what stands there. */
    Arena *arena;
    JailFiles files;
    Error *error;
} TarParser;

static json_int_t place_at(const TarParser *parser, const char *path, size_t length) {
    const json_t *place = json_object_getn(parser->places, path, length);
    return place ? json_integer_value(place) : PLACE_FREE;
}

static void take_place(TarParser *parser, const char *path, json_int_t place, json_int_t parents) {
    for (size_t length = strlen(path); length > 0; length--) {
        if ((path[length] && path[length] != '/') || place_at(parser, path, length) != PLACE_FREE)
            continue;
        json_object_setn_new_nocheck(parser->places, path, length,
                                     json_integer(path[length] ? parents : place));
        parser->name_bytes += length;
    }
}

/* What an entry at `path` would run into: a file above it, or whatever is there already. */
static json_int_t obstacle(const TarParser *parser, const char *path) {
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        json_int_t place = place_at(parser, path, (size_t)(slash - path));
        if (place >= 0 || place == PLACE_JOB_FILE)
            return place;
    }
    return place_at(parser, path, strlen(path));
}

static int damaged(const TarParser *parser) {
    return error_set(parser->error, -EBADMSG, "it is not a whole, uncompressed tar archive");
}

/* The content stays where it is in the archive, unless it is sparse. */
static int read_content(TarParser *parser, size_t size, Bytes *content) {
    char *copy = NULL;
    for (;;) {
        const void *block = NULL;
        size_t length = 0;
        la_int64_t offset = 0;
        int status = archive_read_data_block(parser->tar, &block, &length, &offset);
        if (status != ARCHIVE_EOF && (status != ARCHIVE_OK || offset < 0 || (size_t)offset > size ||
                                      length > size - (size_t)offset))
            return damaged(parser);
        if (status == ARCHIVE_OK && length == size &&
            (uintptr_t)block - (uintptr_t)parser->archive.data < parser->archive.size) {
            *content = (Bytes){block, size};
            return 0;
        }
        copy = copy ?: arena_alloc(parser->arena, size + 1, 1);
        *content = (Bytes){copy, size};
        if (status == ARCHIVE_EOF)
            return 0;
        if (length > 0)
            memcpy(copy + offset, block, length);
    }
}

/* Makes a second name into a copy of the first. */
static int read_hard_link(TarParser *parser, const char *target, JailFile *file) {
    char path[PATH_MAX];
    int code = tree_clean_path(&parser->rules, target, path, parser->error);
    if (code < 0)
        return code;
    json_int_t place = place_at(parser, path, strlen(path));
    if (place < 0 || parser->files.items[place].kind != JAIL_FILE_REGULAR)
        return error_set(parser->error, -EBADMSG, "%s is a hard link to no file of the snapshot",
                         file->path);
    file->content = parser->files.items[place].content;
    return tree_count(&parser->rules, &parser->used, file->content.size, parser->error);
}

static int describe(TarParser *parser, struct archive_entry *entry, JailFile *file) {
    const char *hard_link = archive_entry_hardlink(entry);
    const char *target = archive_entry_symlink(entry);
    if (hard_link && digest_hex(hard_link)) {
        *file = (JailFile){file->path, JAIL_FILE_BLOB,
                           arena_bytes(parser->arena, bytes_of(digest_hex(hard_link))),
                           .executable = file->mode & 0100};
        return 0;
    }
    if (hard_link)
        return read_hard_link(parser, hard_link, file);
    switch (archive_entry_filetype(entry)) {
    case AE_IFREG:
        return read_content(parser, (size_t)archive_entry_size(entry), &file->content);
    case AE_IFDIR:
        file->kind = JAIL_FILE_FOLDER;
        file->mode |= 0700;
        return 0;
    case AE_IFLNK:
        if (!target || !target[0] || strlen(target) >= PATH_MAX)
            return error_set(parser->error, -EBADMSG, "the link %s has no usable target",
                             file->path);
        file->kind = JAIL_FILE_SYMLINK;
        file->content = arena_bytes(parser->arena, bytes_of(target));
        parser->name_bytes += file->content.size;
        return 0;
    default:
        return error_set(parser->error, -EBADMSG, "%s is a special file", file->path);
    }
}

static int64_t mtime_ns_of(struct archive_entry *entry) {
    const int64_t billion = 1000000000;
    return archive_entry_mtime(entry) % (INT64_MAX / billion) * billion +
           archive_entry_mtime_nsec(entry);
}

static int parse_entry(TarParser *parser, struct archive_entry *entry) {
    char path[PATH_MAX];
    uint64_t size = (uint64_t)archive_entry_size(entry);
    int code = tree_clean_path(&parser->rules, archive_entry_pathname(entry), path, parser->error);
    if (code == 0)
        code = tree_count(&parser->rules, &parser->used, size, parser->error);
    if (code < 0 || !path[0])
        return code;

    bool is_folder = archive_entry_filetype(entry) == AE_IFDIR && !archive_entry_hardlink(entry);
    bool is_blob = archive_entry_hardlink(entry) && digest_hex(archive_entry_hardlink(entry));
    json_int_t place = obstacle(parser, path);
    /* A blob gives way to whatever the saving job put in place of its folder. */
    if (place == PLACE_JOB_FILE || place == PLACE_JOB_FOLDER ||
        (place == PLACE_FOLDER && is_folder) || (place != PLACE_FREE && is_blob))
        return 0;
    if (place != PLACE_FREE)
        return error_set(parser->error, -EBADMSG, "%s is there twice, or lies under a file or link",
                         path);

    JailFile file = {.path = arena_text(parser->arena, path),
                     .writable = true,
                     .mode = archive_entry_perm(entry) & 0777,
                     .mtime_ns = mtime_ns_of(entry)};
    code = describe(parser, entry, &file);
    if (code < 0)
        return code;
    take_place(parser, path, is_folder ? PLACE_FOLDER : (json_int_t)parser->files.count,
               PLACE_FOLDER);
    *LIST_ADD(parser->arena, &parser->files) = file;
    if (parser->name_bytes > MAX_NAME_BYTES)
        return error_set(parser->error, -EFBIG, "its names hold more than %d bytes",
                         MAX_NAME_BYTES);
    return 0;
}

static int parse_entries(TarParser *parser) {
    archive_read_support_format_tar(parser->tar);
    if (archive_read_open_memory(parser->tar, parser->archive.data, parser->archive.size) < 0)
        return damaged(parser);
    for (;;) {
        struct archive_entry *entry = NULL;
        int status = archive_read_next_header(parser->tar, &entry);
        if (status == ARCHIVE_EOF)
            return 0;
        int code = status == ARCHIVE_OK || status == ARCHIVE_WARN ? parse_entry(parser, entry)
                                                                  : damaged(parser);
        if (code < 0)
            return code;
    }
}

int snapshot_parse(Bytes archive, uint64_t max_bytes, Arena *arena, JailFiles *files,
                   Error *error) {
    json_auto_t *places = json_object();
    TarParser parser = {.archive = archive,
                        .tar = archive_read_new(),
                        .rules.limit = {max_bytes, MAX_FILES},
                        .places = places,
                        .arena = arena,
                        .error = error};
    if (!parser.tar)
        abort();
    FOR_EACH (file, *files)
        take_place(&parser, file->path,
                   file->kind == JAIL_FILE_FOLDER ? PLACE_JOB_FOLDER : PLACE_JOB_FILE,
                   PLACE_JOB_FOLDER);
    int code = parse_entries(&parser);
    archive_read_free(parser.tar);
    if (code < 0)
        return code;
    FOR_EACH (file, *files)
        *LIST_ADD(arena, &parser.files) = *file;
    *files = parser.files;
    return 0;
}

static int fetch_blobs(BlobHold *hold, JailFiles files, Error *error) {
    FOR_EACH (file, files) {
        if (file->kind != JAIL_FILE_BLOB)
            continue;
        AUTO(free) char *digest = xasprintf(DIGEST_PREFIX "%.64s", file->content.data);
        AUTO(close) int fd = blob_hold_open(hold, digest, error);
        if (fd < 0)
            return error_wrap(error, fd, "%s", file->path);
    }
    return 0;
}

int snapshot_restore(BlobHold *hold, const char *digest, uint64_t max_bytes, Arena *arena,
                     JailFiles *files, Mapping *restored, Error *error) {
    AUTO(close) int fd = blob_hold_open(hold, digest, error);
    if (fd < 0)
        return error_wrap(error, fd, "snapshot");
    if (mapping_open(restored, fd) < 0)
        return error_set(error, -EIO, "cannot map the snapshot: %s", strerror(errno));

    JailFiles all = *files;
    int code = snapshot_parse(restored->bytes, max_bytes, arena, &all, error);
    if (code == -EFBIG)
        return error_wrap(error, -EDQUOT, "the snapshot does not fit in limits.scratch");
    if (code < 0)
        return error_wrap(error, -EPROTO, "the snapshot cannot be used");
    code = fetch_blobs(hold, (JailFiles){all.items, all.count - files->count}, error);
    if (code < 0)
        return error_wrap(error, code, "snapshot");
    *files = all;
    return 0;
}

/*
 * Python takes bytecode to be fresh if its source has the recorded size and whole second. So an
 * edit can go unnoticed only by bytecode that was written in the second of its source, or the next.
 */
static bool may_go_stale(ScratchEntry entry) {
    if (!S_ISREG(entry.status->st_mode) || !text_ends_with(entry.name, ".pyc") ||
        !strstr(entry.path, "__pycache__/"))
        return false;
    struct {
        uint32_t magic, is_by_hash, source_time;
    } header;
    AUTO(close) int fd = scratch_open_entry(entry.folder, entry.name, 0);
    return read(fd, &header, sizeof header) == sizeof header && !header.is_by_hash &&
           entry.status->st_mtime < (int64_t)le32toh(header.source_time) + 2;
}

static bool leaves_out(void *context, int folder, const char *name, const char *path,
                       const struct stat *status) {
    Scratch *scratch = context;
    ScratchEntry entry = {folder, name, path, status};
    return text_equal(path, scratch->own_file) ||
           (text_equal(path, scratch->code_file) && scratch_is_untouched_input(scratch, entry)) ||
           may_go_stale(entry) || scratch_withholds(scratch, entry);
}

static int pack_scratch(void *context, int fd, Error *error) {
    Scratch *scratch = context;
    /* A hard link would lose its content if the next job's files replaced the first name. */
    TreeRules rules = {.limit = {(uint64_t)scratch->max_bytes, MAX_FILES},
                       .copy_hard_links = true,
                       .exact_times = true,
                       .leaves_out = leaves_out,
                       .context = scratch};
    FOR_EACH (file, scratch->given)
        if (file->kind == JAIL_FILE_BLOB && !file->writable)
            *LIST_ADD(&scratch->arena, &rules.references) = (TreeReference){
                file->path,
                arena_printf(&scratch->arena, DIGEST_PREFIX "%.64s", file->content.data),
                file->executable ? 0555 : 0444};
    int code = tree_pack(scratch->fd, fd, &rules, error);
    /* Only below JAIL_DEPTH_MAX can a job keep a file from the worker. */
    return code == -EACCES ? -EFBIG : code;
}

int snapshot_save(BlobHold *hold, Scratch *scratch, Blob *out, Error *error) {
    int code = blob_hold_put(hold, pack_scratch, scratch, out, error);
    return code < 0 ? error_wrap(error, code, "the working directory was not saved") : 0;
}

const char *snapshot_refusal(int code) {
    if (code == -EDQUOT)
        return "snapshot_too_large";
    return code == -EPROTO ? "snapshot_invalid" : blob_refusal(code);
}
