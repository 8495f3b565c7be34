#include "common/base/json_exact.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum { MARK_SIZE = 32, SAFE_DIGITS = 18 };

static char mark_text[MARK_SIZE + 1];

static void draw_mark(void) {
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) != sizeof bits)
        abort();
    snprintf(mark_text, sizeof mark_text, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
}

static const char *mark(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_mark);
    return mark_text;
}

static bool is_beyond_jansson(Bytes word) {
    if (bytes_equal(word, bytes_of("NaN")) || bytes_equal(word, bytes_of("Infinity")) ||
        bytes_equal(word, bytes_of("-Infinity")))
        return true;
    size_t first = word.data[0] == '-';
    for (size_t i = first; i < word.size; i++)
        if (!isdigit((unsigned char)word.data[i]))
            return false;
    if (word.size - first <= SAFE_DIGITS || word.data[first] == '0')
        return false;
    json_auto_t *fits = json_loadb(word.data, word.size, JSON_DECODE_ANY, NULL);
    return !fits;
}

/* The size of the string, the bare word or the one other character that starts `text`. */
static size_t token_size(Bytes text) {
    size_t size = 0;
    if (text.data[0] == '"') {
        for (size = 1; size < text.size && text.data[size] != '"'; size++)
            size += text.data[size] == '\\';
        return size < text.size ? size + 1 : text.size;
    }
    while (size < text.size && (isalnum((unsigned char)text.data[size]) ||
                                (text.data[size] && strchr("+-.", text.data[size]))))
        size++;
    return size > 0 ? size : 1;
}

json_t *json_exact_load(Bytes text, size_t flags, json_error_t *problem) {
    flags |= JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *value = json_loadb(text.data, text.size, flags, problem);
    if (value)
        return value;
    AUTO(buffer_clear) Buffer marked = {0};
    size_t copied = 0;
    for (size_t at = 0, size; at < text.size; at += size) {
        size = token_size((Bytes){text.data + at, text.size - at});
        if (!is_beyond_jansson((Bytes){text.data + at, size}))
            continue;
        buffer_append(&marked, text.data + copied, at - copied);
        buffer_printf(&marked, "\"%s%.*s\"", mark(), (int)size, text.data + at);
        copied = at + size;
    }
    if (copied == 0)
        return NULL;
    buffer_append(&marked, text.data + copied, text.size - copied);
    return json_loadb(marked.data, marked.size, flags, NULL);
}

const char *json_exact_number(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strncmp(text, mark(), MARK_SIZE) == 0 ? text + MARK_SIZE : NULL;
}

void json_exact_restore(Buffer *text, size_t from) {
    char *rest = text->size > from ? strstr(text->data + from, mark()) : NULL;
    if (!rest)
        return;
    char *out = rest - 1;
    while (rest) {
        const char *number = rest + MARK_SIZE;
        size_t size = strcspn(number, "\"");
        const char *after = number + size + 1;
        rest = strstr(after, mark());
        size_t between = (size_t)((rest ? rest - 1 : text->data + text->size) - after);
        out = (char *)memmove(out, number, size) + size;
        out = (char *)memmove(out, after, between) + between;
    }
    *out = '\0';
    text->size = (size_t)(out - text->data);
}
