/*
 * mayfly-unpack UID MAX_BYTES MAX_FILES USED_BYTES USED_FILES: unpacks one image layer from stdin
 * over the working directory, confined to it. It prints the SHA-256 of the uncompressed layer and
 * the new totals, or else exits with 1 and prints why. Users do not call it.
 */
#include <archive.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/base/digest.h"
#include "common/base/units.h"
#include "common/store/tree.h"
#include "worker/unpack/confine.h"

enum { BLOCK_BYTES = 256 * 1024, HEADER_BYTES_PER_FILE = 4096, ARGUMENTS = 5 };

/* The layer without its compression, hashed as it passes. */
typedef struct LayerStream {
    struct archive *compressed;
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

static int unpack(LayerStream *stream, const TreeRules *rules, TreeSize *used, Error *error) {
    AUTO(close) int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int code = stream_open(stream, error);
    if (code <= 0)
        return code;
    struct archive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    la_ssize_t size = archive_read_open(tar, stream, NULL, stream_read, NULL);
    if (size == ARCHIVE_OK) {
        code = tree_unpack_archive(tar, root_fd, rules, used, error);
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

static int run(char **arguments, Error *error) {
    static LayerStream stream;
    int64_t number[ARGUMENTS];
    for (size_t i = 0; i < ARGUMENTS; i++)
        if (!arguments[i] || integer_parse(arguments[i], &number[i], NULL) < 0 || number[i] < 0)
            return error_set(error, -EINVAL, "mayfly-unpack is run by `mayfly image import`");
    TreeRules rules = {.limit = {(uint64_t)number[1], (uint64_t)number[2]}, .is_rootfs = true};
    TreeSize used = {(uint64_t)number[3], (uint64_t)number[4]};
    stream.hasher = hasher_new(); /* OpenSSL reads its configuration on first use. */
    stream.left_bytes = rules.limit.bytes + rules.limit.entries * HEADER_BYTES_PER_FILE;

    int code = confine_unpacker((uid_t)number[0], rules.limit.bytes, error);
    if (code == 0)
        code = unpack(&stream, &rules, &used, error);
    if (code == 0)
        printf("%s %" PRIu64 " %" PRIu64 "\n", hasher_finish(stream.hasher).hex, used.bytes,
               used.entries);
    return code;
}

int main(int count, char **arguments) {
    Error error;
    int code = run(arguments + (count > 0), &error);
    if (code < 0)
        puts(error.text);
    fflush(stdout);
    _exit(code < 0); /* Exit handlers may make calls that the filter refuses. */
}
