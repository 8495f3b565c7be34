#include "common/base/text_file.h"

#include <string.h>

#include "common/base/text.h"
#include "common/base/units.h"

enum { CHUNK_BYTES = 64 * 1024 };

static int not_text(Error *error) {
    return error_set(error, -EILSEQ, "it is not UTF-8 text; unpack it, or save it as UTF-8");
}

static void drop_front(Buffer *buffer, size_t size) {
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
}

static int fill(TextSource *source, Error *error) {
    size_t room = CHUNK_BYTES - source->raw.size;
    source->raw.size += fread(buffer_reserve(&source->raw, room), 1, room, source->file);
    source->raw.data[source->raw.size] = '\0';
    return ferror(source->file) ? error_errno(error, "cannot be read") : 0;
}

int text_source_open(TextSource *source, FILE *file, Error *error) {
    *source = (TextSource){.file = file};
    int r = fill(source, error);
    const char *start = source->raw.data;
    if (text_starts_with(start, "\xef\xbb\xbf")) {
        drop_front(&source->raw, 3);
    } else if (text_starts_with(start, "\xff\xfe") || text_starts_with(start, "\xfe\xff")) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter == -1)
            return error_errno(error, "cannot convert from UTF-16");
        source->converter = converter;
    }
    return r;
}

void text_source_close(TextSource *source) {
    if (source->converter)
        iconv_close(source->converter);
    buffer_clear(&source->raw);
}

int text_source_read(TextSource *source, Buffer *out, Error *error) {
    int r = source->met_nul ? not_text(error) : fill(source, error);
    if (r < 0 || source->raw.size == 0)
        return r;
    char *from = source->raw.data;
    size_t left = source->raw.size, room = 2 * left;
    char *start = buffer_reserve(out, room), *end = start;
    if (source->converter) {
        iconv(source->converter, &from, &left, &end, &room); /* Leaves a character that is cut. */
    } else {
        end = mempcpy(start, from, left);
        left = 0;
    }
    if (left == source->raw.size)
        return not_text(error);
    drop_front(&source->raw, source->raw.size - left);

    /* What comes before a NUL is handed on first, so that the caller can name the line. */
    *end = '\0';
    size_t size = strlen(start);
    source->met_nul = start + size < end;
    out->size += size;
    return 1;
}

static int read_whole(FILE *file, size_t max_bytes, Buffer *out, Error *error) {
    TextSource source;
    int r = text_source_open(&source, file, error);
    buffer_reserve(out, 0);
    for (bool more = r == 0; more; more = r > 0)
        r = out->size > max_bytes ? error_set(error, -EFBIG, "it is over the limit of %s",
                                              size_text((int64_t)max_bytes).text)
                                  : text_source_read(&source, out, error);
    text_source_close(&source);

    size_t valid = utf8_valid_prefix(buffer_bytes(out)), line = 1;
    if (r != -EILSEQ && (r < 0 || valid == out->size))
        return r;
    for (size_t i = 0; i < valid; i++)
        line += out->data[i] == '\n';
    return error_wrap(error, not_text(error), "line %zu", line);
}

/* A CR inside a line is data, unless the text has no other line ends. */
static void unify_line_ends(Buffer *text) {
    bool has_lf = strchr(text->data, '\n');
    char *to = text->data;
    for (const char *from = to; *from; from++)
        if (*from != '\r' || from[1] != '\n')
            *to++ = (char)(*from == '\r' && !has_lf ? '\n' : *from);
    *to = '\0';
    text->size = (size_t)(to - text->data);
}

int text_file_read(const char *path, size_t max_bytes, Buffer *out, Error *error) {
    FILE *file = path ? fopen(path, "rbe") : stdin;
    if (!file)
        return error_errno(error, "%s", path);
    int r = read_whole(file, max_bytes, out, error);
    if (path)
        fclose(file);
    if (r < 0)
        return error_wrap(error, r, "%s", path ? path : "stdin");
    unify_line_ends(out);
    return 0;
}
