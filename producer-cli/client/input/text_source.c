#include "producer-cli/client/input/text_source.h"

#include <string.h>

#include "common/base/units.h"

enum { CHUNK_BYTES = 64 * 1024 };

#define MAGIC(text)                                                                                \
    { (text), sizeof(text) - 1 }

/* Longer marks come first, since UTF-32's begins with UTF-16's. */
static const struct {
    Bytes mark;
    const char *encoding;
} byte_order_marks[] = {
    {MAGIC("\xff\xfe\0\0"), "UTF-32LE"}, {MAGIC("\0\0\xfe\xff"), "UTF-32BE"},
    {MAGIC("\xef\xbb\xbf"), NULL},       {MAGIC("\xff\xfe"), "UTF-16LE"},
    {MAGIC("\xfe\xff"), "UTF-16BE"},
};

static const struct {
    Bytes magic;
    const char *advice;
} binary_formats[] = {
    {MAGIC("\x1f\x8b"), "it is compressed; unpack it, or pipe it through zcat"},
    {MAGIC("\x28\xb5\x2f\xfd"), "it is compressed; unpack it, or pipe it through zstdcat"},
    {MAGIC("\xfd\x37zXZ"), "it is compressed; unpack it, or pipe it through xzcat"},
    {MAGIC("BZh"), "it is compressed; unpack it, or pipe it through bzcat"},
    {MAGIC("PK\x03\x04"), "it is a zip archive or a spreadsheet, not plain text"},
    {MAGIC("PAR1"), "it is a Parquet file, not plain text"},
};

static bool begins_with(const Buffer *buffer, Bytes start) {
    return buffer->size >= start.size && memcmp(buffer->data, start.data, start.size) == 0;
}

static void drop_front(Buffer *buffer, size_t size) {
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
}

static int read_chunk(TextSource *source, Error *error) {
    size_t size = fread(buffer_reserve(&source->raw, CHUNK_BYTES), 1, CHUNK_BYTES, source->file);
    if (ferror(source->file))
        return error_errno(error, "cannot be read");
    source->raw.size += size;
    return size > 0;
}

static const char *detect_encoding(Buffer *start) {
    for (size_t i = 0; i < COUNT_OF(byte_order_marks); i++) {
        if (begins_with(start, byte_order_marks[i].mark)) {
            drop_front(start, byte_order_marks[i].mark.size);
            return byte_order_marks[i].encoding;
        }
    }
    /* JSON begins with ASCII, so without a mark the zero bytes tell. */
    const char *byte = start->data;
    if (start->size >= 4 && byte[0] && !byte[1] && byte[2] && !byte[3])
        return "UTF-16LE";
    if (start->size >= 4 && !byte[0] && byte[1] && !byte[2] && byte[3])
        return "UTF-16BE";
    return NULL;
}

int text_source_open(TextSource *source, FILE *file, Error *error) {
    *source = (TextSource){.file = file};
    int r = read_chunk(source, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < COUNT_OF(binary_formats); i++)
        if (begins_with(&source->raw, binary_formats[i].magic))
            return error_set(error, -EINVAL, "%s", binary_formats[i].advice);

    const char *encoding = detect_encoding(&source->raw);
    if (!encoding)
        return 0;
    source->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)source->converter == -1)
        return error_errno(error, "cannot convert from %s", encoding);
    source->encoding = encoding;
    return 0;
}

void text_source_close(TextSource *source) {
    if (source->encoding)
        iconv_close(source->converter);
    buffer_clear(&source->raw);
}

/* Leaves a character that the chunk's end has cut for the next call. */
static int convert(TextSource *source, Buffer *out) {
    char *from = source->raw.data;
    size_t left = source->raw.size;
    size_t room = 2 * left;
    char *to = buffer_reserve(out, room);
    size_t before = out->size;
    iconv(source->converter, &from, &left, &to, &room);
    out->size = (size_t)(to - out->data);
    drop_front(&source->raw, source->raw.size - left);
    return out->size > before;
}

int text_source_read(TextSource *source, Buffer *out, Error *error) {
    int r = source->raw.size < CHUNK_BYTES / 2 ? read_chunk(source, error) : 0;
    if (r < 0 || source->raw.size == 0)
        return r;
    if (!source->encoding) {
        buffer_append(out, source->raw.data, source->raw.size);
        source->raw.size = 0;
        return 1;
    }
    if (convert(source, out))
        return 1;
    return error_set(error, -EILSEQ, "it begins as %s but does not go on so; save it as UTF-8",
                     source->encoding);
}

int text_file_read(const char *path, size_t max_bytes, Buffer *out, Error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_errno(error, "%s", path);
    TextSource source;
    int r = text_source_open(&source, file, error);
    for (bool more = r == 0; more; more = r > 0)
        r = out->size > max_bytes ? error_set(error, -EFBIG, "it is over the limit of %s",
                                              size_text((int64_t)max_bytes).text)
                                  : text_source_read(&source, out, error);
    text_source_close(&source);
    fclose(file);
    return r < 0 ? error_wrap(error, r, "%s", path) : 0;
}
