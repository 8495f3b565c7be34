#include "producer-cli/mcp/content.h"

#include <stdarg.h>
#include <string.h>

#include "common/base/text.h"
#include "producer-cli/client/calls/dialer.h"
#include "producer-cli/mcp/terms.h"

enum { TEXT_MAX_BYTES = 64 * 1024, IMAGES_MAX = 8, LISTED_MAX = 8 };

static const struct ImageType {
    const char *mime_type;
    size_t offset;
    const char *signature;
} image_types[] = {
    {"image/png", 0, "\x89PNG\r\n\x1a\n"},
    {"image/jpeg", 0, "\xff\xd8\xff"},
    {"image/gif", 0, "GIF8"},
    {"image/webp", 8, "WEBP"},
};

json_t *content_image_globs(void) {
    return json_pack("[sssss]", "**/*.png", "**/*.jpg", "**/*.jpeg", "**/*.gif", "**/*.webp");
}

json_t *content_text(Bytes bytes) {
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text, bytes);
    return json_pack("{ss ss%}", "type", "text", "text", buffer_bytes(&text).data, text.size);
}

/* One line of Mayfly's own, in which a file's name cannot start another. */
__attribute__((format(printf, 2, 3))) static void note(Buffer *text, const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_append_escaped(text, bytes_of(line), NULL);
    buffer_append(text, "\n", 1);
}

/* By content, since a provider refuses the whole conversation over one mislabelled image. */
static const char *mime_type_of(Bytes image) {
    for (size_t i = 0; i < COUNT_OF(image_types); i++) {
        const struct ImageType *type = &image_types[i];
        size_t size = strlen(type->signature);
        if (image.size >= type->offset + size &&
            memcmp(image.data + type->offset, type->signature, size) == 0)
            return type->mime_type;
    }
    return NULL;
}

static bool add_bytes_as_image(json_t *images, Bytes image) {
    const char *mime_type = mime_type_of(image);
    if (!mime_type || image.size > CONTENT_IMAGE_MAX_BYTES)
        return false;
    AUTO(buffer_clear) Buffer encoded = {0};
    base64_append(&encoded, image);
    json_array_append_new(images, json_pack("{ss ss ss%}", "type", "image", "mimeType", mime_type,
                                            "data", encoded.data, encoded.size));
    return true;
}

static int add_image(json_t *images, const ResultFile *file, LargeData *large, Error *error) {
    if (file->size > CONTENT_IMAGE_MAX_BYTES)
        return error_set(error, -EFBIG, "it is larger than %s",
                         size_text(CONTENT_IMAGE_MAX_BYTES).text);
    AUTO(buffer_clear) Buffer fetched = {0};
    int r = file->blob
                ? large_data_read(large, file->blob, CONTENT_IMAGE_MAX_BYTES, &fetched, error)
                : 0;
    if (r < 0)
        return r;
    Bytes image = file->blob ? buffer_bytes(&fetched) : file->data;
    return add_bytes_as_image(images, image)
               ? 0
               : error_set(error, -EINVAL, "its content is not an image");
}

static json_t *new_images(const Result *result, const json_t *seen, LargeData *large,
                          Buffer *text) {
    json_t *images = json_array();
    json_auto_t *tried = json_object(); /* A figure that is both saved and shown comes once. */
    FOR_EACH (file, result->files) {
        if (text_equal(json_string_value(json_object_get(seen, file->path)), file->sha256) ||
            json_object_get(tried, file->sha256))
            continue;
        if (json_object_size(tried) == IMAGES_MAX) {
            buffer_printf(text, "[more images were saved; one call shows %d]\n", IMAGES_MAX);
            break;
        }
        json_object_set_new(tried, file->sha256, json_true());
        Error error;
        if (add_image(images, file, large, &error) < 0)
            note(text, "[%s is not shown: %s]", file->path, error.text);
        else
            note(text, "[image: %s]", file->path);
    }
    return images;
}

static void append_stream(Buffer *text, const char *heading, const Stream *stream) {
    if (stream->kept.size == 0)
        return;
    buffer_printf(text, "%s", heading);
    buffer_append(text, stream->kept.data, stream->kept.size);
    if (stream->kept.data[stream->kept.size - 1] != '\n')
        buffer_append(text, "\n", 1);
    if (stream->truncated)
        buffer_printf(text, "[that is the start and the end of %jd bytes]\n",
                      (intmax_t)stream->total_bytes);
}

static void append_tests(Buffer *text, TestResults tests) {
    size_t passed = 0;
    size_t failed = 0;
    FOR_EACH (test, tests) {
        passed += test->status == TEST_PASSED;
        if ((test->status == TEST_FAILED || test->status == TEST_ERROR) && failed++ < LISTED_MAX)
            note(text, "[test %.200s failed]", test->name);
    }
    if (tests.count)
        note(text, "[%zu of %zu tests passed]", passed, tests.count);
}

/* A model reads this, so it must never have a checker's words: they may tell the answer. */
static void append_status(Buffer *text, Status status, const char *message) {
    AUTO(buffer_clear) Buffer words = {0};
    terms_append_message(&words, message ?: "");
    if (status != STATUS_OK)
        note(text, "[%s] %s", status_name(status), buffer_bytes(&words).data);
}

static void append_outcome(Buffer *text, const Result *result) {
    const RunResult *run = &result->run;
    if (result->build && run->status == STATUS_BUILD_FAILED && run->err.kept.size == 0) {
        append_stream(text, "[compiler]\n", &result->build->out);
        append_stream(text, "[compiler]\n", &result->build->err);
    }
    append_stream(text, "", &run->out);
    append_stream(text, "[stderr]\n", &run->err);
    append_status(text, run->status, run->message);
    append_tests(text, result->tests);
    if (run->fault == FAULT_PLATFORM)
        buffer_printf(text, "[the sandbox failed, not the program; the same call may work]\n");
    if (!result->snapshot)
        buffer_printf(text, "[this call's changes to files were not kept]\n");
    for (size_t i = 0; i < result->skipped_files.count && i < LISTED_MAX; i++)
        note(text, "[%s was skipped: %s]", result->skipped_files.items[i].path,
             result->skipped_files.items[i].reason);
}

json_t *content_of_result(const Result *result, const json_t *seen, LargeData *large) {
    AUTO(buffer_clear) Buffer text = {0};
    append_outcome(&text, result);
    json_t *content = new_images(result, seen, large, &text);
    if (text.size == 0)
        buffer_printf(&text, "[ok, and it printed nothing]\n");
    json_array_insert_new(content, 0, content_text(buffer_bytes(&text)));
    return content;
}

static void append_file(Buffer *text, json_t *images, const json_t *data, LargeData *large) {
    AUTO(buffer_clear) Buffer file = {0};
    Error error;
    if (!json_object_get(data, "blob"))
        base64_decode(&file, bytes_of(reply_text(data, "base64")));
    else if (large_data_read(large, reply_text(data, "blob"), CONTENT_IMAGE_MAX_BYTES, &file,
                             &error) < 0)
        note(text, "[the file could not be fetched: %s]", error.text);
    Bytes bytes = buffer_bytes(&file);
    if (add_bytes_as_image(images, bytes))
        return;
    buffer_append(text, bytes.data, bytes.size < TEXT_MAX_BYTES ? bytes.size : TEXT_MAX_BYTES);
    if (bytes.size > TEXT_MAX_BYTES)
        buffer_printf(text, "\n[that is the start of %zu bytes; the shell can show the rest]\n",
                      bytes.size);
}

json_t *content_of_reply(const json_t *reply, LargeData *large, bool is_fresh) {
    AUTO(buffer_clear) Buffer text = {0};
    json_t *content = json_array();
    if (is_fresh)
        buffer_printf(&text,
                      "[the last sandbox has ended; this is a new one, without its files]\n");
    static const Pair parts[] = {{"stdout", ""}, {"value", ""}, {"stderr", "[stderr]\n"}};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        AUTO(buffer_clear) Buffer part = {0};
        reply_append_stream(&part, reply, parts[i].name);
        append_stream(&text, parts[i].value, &(Stream){buffer_bytes(&part)});
    }
    if (json_object_get(reply, "data"))
        append_file(&text, content, json_object_get(reply, "data"), large);
    const json_t *images = json_object_get(reply, "images");
    for (size_t i = 0; i < json_array_size(images); i++) {
        AUTO(buffer_clear) Buffer image = {0};
        base64_decode(&image, bytes_of(json_string_value(json_array_get(images, i))));
        if (i >= IMAGES_MAX || !add_bytes_as_image(content, buffer_bytes(&image)))
            note(&text, "[figure %zu is not shown: one call shows %d, of up to 3 MiB]", i + 1,
                 IMAGES_MAX);
    }
    append_status(&text, reply_status(reply), reply_text(reply, "message"));
    if (text.size == 0)
        buffer_printf(&text, "[ok]\n");
    json_array_insert_new(content, 0, content_text(buffer_bytes(&text)));
    return content;
}
