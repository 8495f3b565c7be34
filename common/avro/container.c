/*
 * avro-c's file reader would decode records before the guard has seen them, and its writer drops
 * defaults from the schema and cannot share a file. So the framing is done here.
 */
#include "common/avro/container.h"

#include <endian.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define ZLIB_CONST
#include <snappy-c.h>
#include <zlib.h>

#include "common/avro/guard.h"
#include "common/base/digest.h"
#include "common/base/io.h"
#include "common/base/units.h"

#define MAGIC "Obj\x01"
#define BLOCK_MAX_BYTES (64 * MIB)

enum { MAGIC_BYTES = 4, SYNC_BYTES = 16, HEADER_MAX_ENTRIES = 256, CHUNK_BYTES = 64 * 1024 };

struct ContainerReader {
    FILE *file;
    Schema *schema;
    int (*expand)(Bytes packed, Buffer *out);
    char sync[SYNC_BYTES];
    Buffer block;
    Bytes rest;
    int64_t records_left;
};

static bool has_magic(Bytes start) {
    return start.size >= MAGIC_BYTES && memcmp(start.data, MAGIC, MAGIC_BYTES) == 0;
}

static int expand_deflate(Bytes packed, Buffer *out) {
    z_stream stream = {.next_in = (const Bytef *)packed.data, .avail_in = (uInt)packed.size};
    int state = inflateInit2(&stream, -MAX_WBITS);
    while (state == Z_OK && out->size <= BLOCK_MAX_BYTES) {
        stream.next_out = (Bytef *)buffer_reserve(out, CHUNK_BYTES);
        stream.avail_out = CHUNK_BYTES;
        state = inflate(&stream, Z_NO_FLUSH);
        out->size += CHUNK_BYTES - stream.avail_out;
    }
    inflateEnd(&stream);
    return state == Z_STREAM_END ? 0 : -EBADMSG;
}

static int expand_snappy(Bytes packed, Buffer *out) {
    uint32_t checksum;
    size_t size = 0;
    if (packed.size < sizeof checksum)
        return -EBADMSG;
    packed.size -= sizeof checksum;
    memcpy(&checksum, packed.data + packed.size, sizeof checksum);
    if (snappy_validate_compressed_buffer(packed.data, packed.size) != SNAPPY_OK ||
        snappy_uncompressed_length(packed.data, packed.size, &size) != SNAPPY_OK ||
        size > BLOCK_MAX_BYTES ||
        snappy_uncompress(packed.data, packed.size, buffer_reserve(out, size), &size) != SNAPPY_OK)
        return -EBADMSG;
    out->size = size;
    return crc32_z(0, (const Bytef *)out->data, size) == be32toh(checksum) ? 0 : -EBADMSG;
}

/* In pieces, so that a false length allocates no more than the file holds. */
static int read_exactly(FILE *file, size_t size, Buffer *out) {
    out->size = 0;
    do {
        size_t wanted = size - out->size < CHUNK_BYTES ? size - out->size : CHUNK_BYTES;
        if (fread(buffer_reserve(out, wanted), 1, wanted, file) != wanted)
            return ferror(file) ? -EIO : -ENODATA;
        out->size += wanted;
    } while (out->size < size);
    return 0;
}

static int read_long(FILE *file, int64_t least, int64_t most, int64_t *value) {
    char digits[10];
    size_t size = 0;
    for (int c = 0x80; c & 0x80 && size < sizeof digits; digits[size++] = (char)c)
        if ((c = getc(file)) == EOF)
            return ferror(file) ? -EIO : -ENODATA;
    bool sound = avro_take_long(&(Bytes){digits, size}, value);
    return sound && *value >= least && *value <= most ? 0 : -EBADMSG;
}

static int read_bytes(FILE *file, int64_t max_bytes, Buffer *out) {
    int64_t size = 0;
    int code = read_long(file, 0, max_bytes, &size);
    return code < 0 ? code : read_exactly(file, (size_t)size, out);
}

static int read_metadata(FILE *file, Buffer *schema, Buffer *codec) {
    AUTO(buffer_clear) Buffer key = {0};
    AUTO(buffer_clear) Buffer other = {0};
    for (int64_t count = 0, block_bytes;;) {
        int code = read_long(file, -HEADER_MAX_ENTRIES, HEADER_MAX_ENTRIES, &count);
        if (code == 0 && count < 0)
            code = read_long(file, 0, INT64_MAX, &block_bytes);
        if (code < 0 || count == 0)
            return code;
        for (count = count < 0 ? -count : count; count > 0; count--) {
            if ((code = read_bytes(file, SCHEMA_MAX_BYTES, &key)) < 0)
                return code;
            Buffer *value = strcmp(key.data, "avro.schema") == 0  ? schema
                            : strcmp(key.data, "avro.codec") == 0 ? codec
                                                                  : &other;
            if ((code = read_bytes(file, SCHEMA_MAX_BYTES, value)) < 0)
                return code;
        }
    }
}

static int read_failure(int code, const char *part, Error *error) {
    return error_set(error, code, "the Avro file's %s %s", part,
                     code == -ENODATA ? "is cut short"
                     : code == -EIO   ? "cannot be read"
                                      : "is damaged or too large");
}

int container_reader_new(FILE *file, ContainerReader **reader, Error *error) {
    AUTO(container_reader_free) ContainerReader *made = xcalloc(1, sizeof *made);
    AUTO(buffer_clear) Buffer schema = {0};
    AUTO(buffer_clear) Buffer codec = {0};
    made->file = file;
    if (read_exactly(file, MAGIC_BYTES, &made->block) < 0 || !has_magic(buffer_bytes(&made->block)))
        return error_set(error, -EBADMSG, "this is not an Avro container file");
    int code = read_metadata(file, &schema, &codec);
    if (code == 0)
        code = read_exactly(file, SYNC_BYTES, &made->block);
    if (code < 0)
        return read_failure(code, "header", error);
    memcpy(made->sync, made->block.data, SYNC_BYTES);

    const char *name = codec.size ? codec.data : "null";
    made->expand = strcmp(name, "deflate") == 0  ? expand_deflate
                   : strcmp(name, "snappy") == 0 ? expand_snappy
                                                 : NULL;
    if (!made->expand && strcmp(name, "null") != 0)
        return error_set(error, -ENOTSUP,
                         "the Avro codec \"%.40s\" is not supported; use null, deflate or snappy",
                         name);
    if ((code = schema_parse(buffer_bytes(&schema), &made->schema, error)) < 0)
        return code;
    *reader = TAKE(made);
    return 0;
}

const Schema *container_reader_schema(const ContainerReader *reader) {
    return reader->schema;
}

static int read_block(ContainerReader *reader) {
    AUTO(buffer_clear) Buffer packed = {0};
    AUTO(buffer_clear) Buffer sync = {0};
    int64_t count = 0;
    int code = read_long(reader->file, 0, BLOCK_MAX_BYTES, &count);
    if (code == 0)
        code = read_bytes(reader->file, BLOCK_MAX_BYTES, reader->expand ? &packed : &reader->block);
    if (code == 0)
        code = read_exactly(reader->file, SYNC_BYTES, &sync);
    if (code == 0 && memcmp(sync.data, reader->sync, SYNC_BYTES) != 0)
        code = -EBADMSG;
    if (code == 0 && reader->expand) {
        reader->block.size = 0;
        code = reader->expand(buffer_bytes(&packed), &reader->block);
    }
    if (code < 0 || (size_t)count > reader->block.size)
        return code < 0 ? code : -EBADMSG;
    reader->rest = buffer_bytes(&reader->block);
    reader->records_left = count;
    return 0;
}

int container_reader_next(ContainerReader *reader, Bytes *record, Error *error) {
    while (reader->records_left == 0) {
        if (reader->rest.size > 0)
            return read_failure(-EBADMSG, "block", error);
        int first = getc(reader->file);
        if (first == EOF)
            return ferror(reader->file) ? read_failure(-EIO, "block", error) : 0;
        ungetc(first, reader->file);
        int code = read_block(reader);
        if (code < 0)
            return read_failure(code, "block", error);
    }
    size_t size = 0;
    int code = guard_measure(reader->schema, reader->rest, &size, error);
    if (code < 0)
        return code;
    *record = (Bytes){reader->rest.data, size};
    reader->rest = (Bytes){reader->rest.data + size, reader->rest.size - size};
    reader->records_left--;
    return 1;
}

void container_reader_free(ContainerReader *reader) {
    if (!reader)
        return;
    schema_free(reader->schema);
    buffer_clear(&reader->block);
    free(reader);
}

static void append_bytes(Buffer *out, Bytes bytes) {
    avro_append_long(out, (int64_t)bytes.size);
    buffer_append(out, bytes.data, bytes.size);
}

static int write_failure(int code, Error *error) {
    return code < 0 ? error_set(error, code, "cannot write the Avro file: %s", strerror(-code)) : 0;
}

int container_start(ContainerWriter *writer, int fd, const Schema *schema, Error *error) {
    writer->fd = fd;
    random_bytes(writer->sync, SYNC_BYTES);
    AUTO(buffer_clear) Buffer header = {0};
    buffer_append(&header, MAGIC, MAGIC_BYTES);
    avro_append_long(&header, 2);
    append_bytes(&header, bytes_of("avro.codec"));
    append_bytes(&header, bytes_of("null"));
    append_bytes(&header, bytes_of("avro.schema"));
    append_bytes(&header, schema_text(schema));
    avro_append_long(&header, 0);
    buffer_append(&header, writer->sync, SYNC_BYTES);
    return write_failure(fd_write_all(fd, buffer_bytes(&header)), error);
}

/* Cuts the file back to its last sync marker. One is there, at the end of the header. */
static int drop_unfinished_block(const ContainerWriter *writer) {
    char chunk[CHUNK_BYTES];
    off_t size = lseek(writer->fd, 0, SEEK_END);
    if (size < SYNC_BYTES)
        return 0; /* A pipe. */
    /* The first look is at the last marker's place alone, which is nearly always enough. */
    for (off_t end = size, span = SYNC_BYTES; end >= SYNC_BYTES; span = sizeof chunk) {
        off_t start = end > span ? end - span : 0;
        if (pread(writer->fd, chunk, (size_t)(end - start), start) != end - start)
            return errno == EBADF ? 0 : -EIO; /* Write-only: an export, which nobody shares. */
        for (; end - start >= SYNC_BYTES; end--)
            if (memcmp(chunk + (end - start) - SYNC_BYTES, writer->sync, SYNC_BYTES) == 0)
                return end == size || ftruncate(writer->fd, end) == 0 ? 0 : -errno;
    }
    return -EBADMSG;
}

static int resume_locked(ContainerWriter *writer, int fd, const Schema *schema, Error *error) {
    if (lseek(fd, 0, SEEK_END) == 0)
        return container_start(writer, fd, schema, error);
    FILE *file = lseek(fd, 0, SEEK_SET) == 0 ? fdopen(dup(fd), "r") : NULL;
    if (!file)
        return error_errno(error, "cannot read the Avro file");
    AUTO(container_reader_free) ContainerReader *reader = NULL;
    int code = container_reader_new(file, &reader, error);
    fclose(file);
    if (code < 0 || !reader)
        return code;
    if (reader->expand || schema_fingerprint(reader->schema) != schema_fingerprint(schema))
        return error_set(error, -EPROTO, "the Avro file has another schema or codec");
    writer->fd = fd;
    memcpy(writer->sync, reader->sync, SYNC_BYTES);
    return write_failure(drop_unfinished_block(writer), error);
}

int container_resume(ContainerWriter *writer, int fd, const Schema *schema, Error *error) {
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return error_errno(error, "cannot lock the Avro file");
    int code = resume_locked(writer, fd, schema, error);
    flock(fd, LOCK_UN);
    return code;
}

int container_write(const ContainerWriter *writer, Bytes records, size_t count, Error *error) {
    AUTO(buffer_clear) Buffer block = {0};
    avro_append_long(&block, (int64_t)count);
    append_bytes(&block, records);
    buffer_append(&block, writer->sync, SYNC_BYTES);
    (void)TEMP_FAILURE_RETRY(flock(writer->fd, LOCK_EX)); /* Not every export target locks. */
    /* Another process may have died in the middle of its block since we last looked. */
    int code = drop_unfinished_block(writer);
    if (code == 0)
        code = fd_write_all(writer->fd, buffer_bytes(&block));
    flock(writer->fd, LOCK_UN);
    return write_failure(code, error);
}
