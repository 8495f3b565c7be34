/*
 * mayfly-unpack UID MAX_BYTES MAX_FILES USED_BYTES USED_FILES KEEP: makes the working directory a
 * layer (common/store/image/layers.h) from the archive on stdin, confined to it. A UID of 0 stays
 * the caller. It prints the SHA-256 of the uncompressed layer, the new totals and the number of
 * programs, or else fails and prints why. Users do not call it.
 */
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/digest.h"
#include "common/base/io.h"
#include "common/base/units.h"
#include "common/store/image/helpers.h"
#include "common/store/image/unpack.h"
#include "worker/unpack/confine.h"

enum { BLOCK_BYTES = 256 * 1024, HEADER_BYTES_PER_FILE = 4096, ARGUMENTS = 6 };

/* The layer without its compression, hashed as it passes. */
typedef struct LayerStream {
    struct archive *compressed;
    struct archive *kept; /* May be NULL. */
    bool cannot_keep;
    Hasher *hasher;
    uint64_t left_bytes;
    char block[BLOCK_BYTES];
} LayerStream;

static la_ssize_t stream_read(struct archive *tar, void *context, const void **block) {
    LayerStream *stream = context;
    la_ssize_t size = archive_read_data(stream->compressed, stream->block, BLOCK_BYTES);
    if (size < 0 || (uint64_t)size > stream->left_bytes) {
        archive_set_error(tar, EIO, "%s",
                          size < 0 ? archive_error_string(stream->compressed) ?: "it ends early"
                                   : "it expands beyond the size limit");
        return ARCHIVE_FATAL;
    }
    stream->left_bytes -= (uint64_t)size;
    hasher_add(stream->hasher, stream->block, (size_t)size);
    if (stream->kept && size > 0)
        stream->cannot_keep |=
            archive_write_data(stream->kept, stream->block, (size_t)size) != size;
    *block = stream->block;
    return size;
}

/* Returns 0 for a layer of no bytes, which some builders write for a step that changes nothing. */
static int stream_open(LayerStream *stream, Error *error) {
    struct archive *reader = stream->compressed = archive_read_new();
    struct archive_entry *entry = NULL;
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_format_raw(reader);
    archive_read_support_format_empty(reader);
    int outcome = archive_read_open_fd(reader, STDIN_FILENO, BLOCK_BYTES)
                      ?: archive_read_next_header(reader, &entry);
    if (outcome != ARCHIVE_OK && outcome != ARCHIVE_EOF)
        return error_set(error, -EBADMSG, "it is not a whole tar archive: %s",
                         archive_error_string(reader) ?: "it ends early");
    return outcome == ARCHIVE_OK;
}

static int create(const char *name) {
    return open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

/* A push needs the very bytes that the digest covers. */
static void keep_archive(LayerStream *stream) {
    struct archive *writer = stream->kept = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_filetype(entry, AE_IFREG);
    stream->cannot_keep =
        archive_write_add_filter_zstd(writer) || archive_write_set_format_raw(writer) ||
        archive_write_set_options(writer, "zstd:compression-level=1") ||
        archive_write_open_fd(writer, create("archive")) || archive_write_header(writer, entry);
    archive_entry_free(entry);
}

static int read_layer(LayerStream *stream, int tree_fd, LayerUnpacking *layer, Error *error) {
    struct archive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    int code = 0;
    la_ssize_t size = archive_read_open(tar, stream, NULL, stream_read, NULL);
    if (size == ARCHIVE_OK) {
        code = layer_unpack(tar, tree_fd, layer, error);
        /* The padding after the last entry is part of the digest. */
        for (size = 1; code == 0 && size > 0;)
            size = stream_read(tar, stream, &(const void *){NULL});
    }
    if (size < 0)
        code = error_set(error, -EBADMSG, "it is not a whole tar archive: %s",
                         archive_error_string(tar));
    archive_read_free(tar);
    return code;
}

static int unpack(LayerStream *stream, bool keeps_archive, LayerUnpacking *layer, Error *error) {
    int code = stream_open(stream, error);
    if (code < 0)
        return code;
    AUTO(buffer_clear) Buffer below = {0};
    errno = -file_read(AT_FDCWD, "below", INT32_MAX, &below);
    AUTO(close)
    int tree_fd = (errno && errno != ENOENT) || mkdirat(AT_FDCWD, "tree", 0755) < 0
                      ? -1
                      : open("tree", O_PATH | O_CLOEXEC);
    if (tree_fd < 0)
        return error_errno(error, "cannot start the layer");
    layer->below = buffer_bytes(&below);
    if (keeps_archive)
        keep_archive(stream);
    code = code > 0 ? read_layer(stream, tree_fd, layer, error)
                    : layer_unpack(NULL, tree_fd, layer, error);
    if (code == 0 && (stream->cannot_keep || (stream->kept && archive_write_close(stream->kept)) ||
                      fd_write_all(create("listing"), buffer_bytes(&layer->listing)) ||
                      fd_write_all(create("owners"), buffer_bytes(&layer->owners))))
        return error_set(error, -EIO, "cannot write the layer: is the disk full?");
    return code;
}

static int run(char **arguments, Error *error) {
    static LayerStream stream;
    int64_t number[ARGUMENTS];
    for (size_t i = 0; i < ARGUMENTS; i++)
        if (!arguments[i] || integer_parse(arguments[i], &number[i], NULL) < 0 || number[i] < 0)
            return error_set(error, -EINVAL, "mayfly-unpack is run by `mayfly image import`");
    LayerUnpacking layer = {.limit = {(uint64_t)number[1], (uint64_t)number[2]},
                            .has_private_group = number[0] || getegid() == geteuid(),
                            .used = {(uint64_t)number[3], (uint64_t)number[4]}};
    stream.hasher = hasher_new(); /* OpenSSL reads its configuration on first use. */
    stream.left_bytes = layer.limit.bytes + layer.limit.entries * HEADER_BYTES_PER_FILE;

    int code = confine_unpacker((uid_t)number[0], stream.left_bytes, error);
    if (code == 0)
        code = unpack(&stream, number[5], &layer, error);
    if (code == 0)
        printf("%s %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", hasher_finish(stream.hasher).hex,
               layer.used.bytes, layer.used.entries, layer.programs);
    return code;
}

int main(int count, char **arguments) {
    Error error;
    int code = run(arguments + (count > 0), &error);
    if (code < 0)
        puts(error.text);
    fflush(stdout);
    /* Exit handlers may make calls that the filter refuses. */
    _exit(code == -EBADMSG || code == -EFBIG ? HELPER_EXIT_BAD_INPUT : code < 0);
}
