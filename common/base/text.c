#include "common/base/text.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/json_exact.h"

#include <openssl/evp.h>

enum { LONGEST_NAME = 64 };

bool text_equal(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

/* The length of the character at `at`, or 0 if it is malformed. */
static size_t utf8_next(Bytes bytes, size_t at, uint32_t *character) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *s = (const unsigned char *)bytes.data + at;
    *character = s[0];
    if (s[0] < 0x80)
        return 1;
    size_t size = s[0] >= 0xf8 ? 0 : s[0] >= 0xf0 ? 4 : s[0] >= 0xe0 ? 3 : s[0] >= 0xc0 ? 2 : 0;
    if (size == 0 || size > bytes.size - at)
        return 0;
    uint32_t value = s[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (s[i] & 0x3f);
    }
    if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *character = value;
    return size;
}

size_t utf8_valid_prefix(Bytes bytes) {
    size_t at = 0, size;
    uint32_t character;
    while (at < bytes.size && (size = utf8_next(bytes, at, &character)) > 0)
        at += size;
    return at;
}

bool utf8_is_valid(Bytes bytes) {
    return utf8_valid_prefix(bytes) == bytes.size;
}

void utf8_append_lossy(Buffer *out, Bytes bytes) {
    for (;;) {
        size_t valid = utf8_valid_prefix(bytes);
        buffer_append(out, bytes.data, valid);
        if (valid == bytes.size)
            return;
        buffer_append(out, "\xef\xbf\xbd", 3);
        bytes = (Bytes){bytes.data + valid + 1, bytes.size - valid - 1};
    }
}

/* Control codes, line and paragraph separators, and Unicode's Bidi_Control. */
static bool steers_display(uint32_t c) {
    return c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x061c || c == 0x200e || c == 0x200f ||
           (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

/* Moves on to just past the next character to escape, `*c`. Returns its size, or 0 at the end. */
static size_t append_harmless(Buffer *out, Bytes *bytes, const char *keep, uint32_t *c) {
    size_t at = 0, size = 0;
    while (at < bytes->size && (size = utf8_next(*bytes, at, c)) > 0 &&
           (!steers_display(*c) || (size == 1 && *c && keep && strchr(keep, (int)*c))))
        at += size;
    buffer_append(out, bytes->data, at);
    size = at < bytes->size ? MAX(size, 1) : 0;
    if (size)
        *bytes = (Bytes){bytes->data + at + size, bytes->size - at - size};
    return size;
}

void text_append_escaped(Buffer *out, Bytes bytes, const char *keep) {
    uint32_t c = 0;
    for (size_t size; (size = append_harmless(out, &bytes, keep, &c)) > 0;) {
        if (c == '\n' || c == '\r' || c == '\t')
            buffer_printf(out, "\\%c", c == '\n' ? 'n' : c == '\r' ? 'r' : 't');
        else
            buffer_printf(out, size == 1 ? "\\x%02x" : "\\u%04x", c);
    }
}

void text_of_real(char *out, size_t size, double value) {
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(out, size, "%.*g", digits, value);
        if (strtod(out, NULL) == value)
            return;
    }
}

typedef struct Dump {
    Buffer *out;
    bool in_string;
} Dump;

/* jansson hands over whole numbers and characters, and each quote round a string by itself. */
static int append_dumped(const char *data, size_t size, void *context) {
    Dump *dump = context;
    dump->in_string ^= size == 1 && *data == '"';
    if (!dump->in_string && size > 16 && memchr(data, '.', size)) {
        char real[32];
        /* jansson shortens an exponent in place, and leaves its last digits beyond `size`. */
        snprintf(real, sizeof real, "%.*s", (int)size, data);
        text_of_real(real, sizeof real, strtod(real, NULL));
        buffer_printf(dump->out, "%s%s", real, strpbrk(real, ".e") ? "" : ".0");
        return 0;
    }
    uint32_t c = 0; /* jansson itself escapes only the codes below a space. */
    for (Bytes bytes = {data, size}; append_harmless(dump->out, &bytes, NULL, &c) > 0;)
        buffer_printf(dump->out, "\\u%04x", c);
    return 0;
}

void text_append_json(Buffer *out, const json_t *value, size_t flags) {
    size_t start = out->size;
    json_dump_callback(value, append_dumped, &(Dump){out}, flags);
    json_exact_restore(out, start);
}

bool text_has_few_json_parts(Bytes text) {
    size_t parts = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        in_string ^= byte == '"';
        i += byte == '\\';
        parts += !in_string && (byte == ',' || byte == '[' || byte == '{');
    }
    return parts <= JSON_MAX_PARTS;
}

void base64_append(Buffer *out, Bytes bytes) {
    char *end = buffer_reserve(out, (bytes.size + 2) / 3 * 4);
    out->size += (size_t)EVP_EncodeBlock((unsigned char *)end, (const unsigned char *)bytes.data,
                                         (int)bytes.size);
}

/* OpenSSL's decoder needs padding, knows one alphabet, and stops quietly at a '-'. */
int base64_decode(Buffer *out, Bytes text) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *start = buffer_reserve(out, text.size / 4 * 3 + 3), *end = start;
    uint32_t pending = 0, bits = 0;
    bool padded = false;
    for (size_t i = 0; i < text.size; i++) {
        int c = (unsigned char)text.data[i];
        padded |= c == '=';
        if (c == '=' || isspace(c))
            continue;
        const char *digit = memchr(digits, c == '-' ? '+' : c == '_' ? '/' : c, 64);
        if (!digit || padded)
            return -EINVAL;
        pending = (pending & 0xffff) << 6 | (uint32_t)(digit - digits);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            *end++ = (char)(pending >> bits);
        }
    }
    if (bits == 6)
        return -EINVAL;
    *end = '\0';
    out->size += (size_t)(end - start);
    return 0;
}

void hex_encode(char *out, const void *data, size_t size) {
    for (const unsigned char *byte = data; size-- > 0; byte++) {
        *out++ = "0123456789abcdef"[*byte >> 4];
        *out++ = "0123456789abcdef"[*byte & 15];
    }
    *out = '\0';
}

static int fold(char c) {
    return c == '-' ? '_' : tolower((unsigned char)c);
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size) {
    uint8_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {0};
    for (size_t i = 0; i <= a_size; i++)
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    return cost[a_size][b_size];
}

void nearest_offer(Nearest *nearest, const char *name) {
    size_t typed_size = strlen(nearest->typed), size = strlen(name);
    if (typed_size > LONGEST_NAME || size > LONGEST_NAME)
        return;
    size_t distance = edit_distance(nearest->typed, typed_size, name, size);
    bool part = MIN(typed_size, size) >= 3 &&
                (strcasestr(name, nearest->typed) || strcasestr(nearest->typed, name));
    bool close = part || distance <= MAX(typed_size, size) / 3 + (size > 3);
    if (close && (!nearest->best || distance < nearest->distance)) {
        nearest->best = name;
        nearest->distance = distance;
    }
}
