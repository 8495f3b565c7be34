#include "worker/run/judge/compare.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"

enum { MAX_QUOTED_BYTES = 40 };

static Bytes expected_rest(const Comparison *comparison) {
    return (Bytes){comparison->expected.data + comparison->position,
                   comparison->expected.size - comparison->position};
}

static void skip_expected_space(Comparison *comparison) {
    while (comparison->position < comparison->expected.size &&
           byte_is_space(comparison->expected.data[comparison->position]))
        comparison->position++;
}

static bool same(const Comparison *comparison, char a, char b) {
    return a == b || (comparison->rules.ignore_case &&
                      tolower((unsigned char)a) == tolower((unsigned char)b));
}

static Bytes first_word(Bytes text) {
    size_t size = 0;
    while (size < text.size && !byte_is_space(text.data[size]))
        size++;
    return (Bytes){text.data, size};
}

typedef struct Decimal {
    char text[COMPARE_MAX_NUMBER_BYTES + 1];
    double value;
    bool is_integer;
} Decimal;

/* Plain decimals only: "nan", "inf" and "0x10" are words, and match only themselves. */
static bool read_decimal(Bytes word, Decimal *decimal) {
    if (word.size == 0 || word.size > COMPARE_MAX_NUMBER_BYTES)
        return false;
    char *text = decimal->text, *end;
    *(char *)mempcpy(text, word.data, word.size) = '\0';
    decimal->value = strtod(text, &end);
    decimal->is_integer = !strpbrk(text, ".eE");
    return strspn(text, "0123456789+-.eE") == word.size && !*end && isfinite(decimal->value);
}

static const char *digits_of(const Decimal *integer) {
    return integer->text + strspn(integer->text, "+-0");
}

bool compare_is_close(const CompareRules *rules, double got, double wanted) {
    return fabs(got - wanted) <= rules->tolerance * fmax(1, fabs(wanted));
}

static bool numbers_agree(const Comparison *comparison, Bytes word) {
    Decimal got, wanted;
    if (!read_decimal((Bytes){comparison->word, comparison->word_size}, &got) ||
        !read_decimal(word, &wanted))
        return false;
    /* A double does not tell large integers apart, so their digits decide. */
    if (got.is_integer && wanted.is_integer && !comparison->rules.loose_integers)
        return got.value == wanted.value && text_equal(digits_of(&got), digits_of(&wanted));
    return compare_is_close(&comparison->rules, got.value, wanted.value);
}

static void end_token(Comparison *comparison) {
    if (comparison->word_size == 0)
        return;
    Bytes word = first_word(expected_rest(comparison));
    bool is_same = !comparison->word_differs && comparison->word_size == word.size;
    if (is_same || (comparison->rules.mode == COMPARE_FLOAT && numbers_agree(comparison, word)))
        comparison->position += word.size;
    else
        comparison->differs = true;
    comparison->word_differs = false;
}

static void take_by_token(Comparison *comparison, char byte) {
    if (byte_is_space(byte)) {
        end_token(comparison);
        return;
    }
    size_t at = comparison->word_size;
    if (at == 0)
        skip_expected_space(comparison);
    Bytes rest = expected_rest(comparison);
    comparison->word_differs |= at >= rest.size || !same(comparison, rest.data[at], byte);
}

static void end_tokens(Comparison *comparison) {
    end_token(comparison);
    if (!comparison->differs)
        skip_expected_space(comparison);
}

static void take_exactly(Comparison *comparison, char byte) {
    Bytes rest = expected_rest(comparison);
    size_t at = comparison->crlf_is_lf && rest.size > 1 && memcmp(rest.data, "\r\n", 2) == 0;
    if (rest.size > at && same(comparison, rest.data[at], byte))
        comparison->position += at + 1;
    else
        comparison->differs = true;
}

/* A blank that differs is a difference only if a word follows it on its line. */
static void take_by_line(Comparison *comparison, char byte) {
    Bytes rest = expected_rest(comparison);
    if (byte == '\n') {
        size_t at = 0;
        while (at < rest.size && rest.data[at] != '\n' && byte_is_space(rest.data[at]))
            at++;
        comparison->differs = at < rest.size && rest.data[at] != '\n';
        comparison->position += MIN(at + !comparison->differs, rest.size);
        comparison->word_differs = false;
    } else if (!comparison->word_differs && rest.size > 0 && same(comparison, rest.data[0], byte)) {
        comparison->position++;
    } else {
        comparison->word_differs = true;
        comparison->differs = !byte_is_space(byte);
    }
}

/* `take` sees each byte before it joins `word`. `end` passes over what the output may leave out. */
static const struct CompareMode {
    void (*take)(Comparison *comparison, char byte);
    void (*end)(Comparison *comparison);
} modes[] = {
    [COMPARE_TOKENS] = {take_by_token, end_tokens},
    [COMPARE_EXACT] = {take_exactly},
    [COMPARE_FLOAT] = {take_by_token, end_tokens},
    [COMPARE_LINES] = {take_by_line, skip_expected_space},
};

static void note_byte(Comparison *comparison, char byte) {
    bool is_space = byte_is_space(byte);
    if (is_space && !comparison->differs) {
        comparison->newlines += byte == '\n';
        comparison->column = byte == '\n' ? 0 : comparison->column + comparison->word_size + 1;
        comparison->word_size = 0;
        return;
    }
    comparison->word_is_whole =
        is_space || (comparison->differs && comparison->word_size > MAX_QUOTED_BYTES);
    if (is_space && comparison->word_size > 0)
        return;
    if (comparison->word_size < sizeof comparison->word)
        comparison->word[comparison->word_size] = byte;
    comparison->word_size++;
}

static void take_bytes(Comparison *comparison, Bytes output) {
    const struct CompareMode *mode = &modes[comparison->rules.mode];
    for (size_t i = 0; i < output.size && !comparison->word_is_whole; i++) {
        if (!comparison->differs)
            mode->take(comparison, output.data[i]);
        note_byte(comparison, output.data[i]);
    }
}

/* Leaves the quick way, and goes over the current line again. So far it is as expected. */
static void part(Comparison *comparison) {
    const char *line = comparison->expected.data, *end = line + comparison->position;
    for (const char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));) {
        comparison->newlines++;
        line = newline + 1;
    }
    comparison->parted = true;
    comparison->position = (size_t)(line - comparison->expected.data);
    take_bytes(comparison, (Bytes){line, (size_t)(end - line)});
}

void comparison_feed(Comparison *comparison, Bytes output) {
    if (!comparison->parted) {
        Bytes rest = expected_rest(comparison);
        if (!comparison->crlf_is_lf && output.size <= rest.size &&
            memcmp(output.data, rest.data, output.size) == 0) {
            comparison->position += output.size;
            return;
        }
        part(comparison);
    }
    take_bytes(comparison, output);
}

bool comparison_finish(Comparison *comparison, bool quotes, Error *difference) {
    const struct CompareMode *mode = &modes[comparison->rules.mode];
    if (!comparison->parted && expected_rest(comparison).size > 0)
        part(comparison);
    if (mode->end && !comparison->differs)
        mode->end(comparison);
    bool is_spent = expected_rest(comparison).size == 0;
    uint64_t line = comparison->newlines + 1;
    if (!comparison->differs) {
        if (!is_spent)
            error_set(difference, 0, "ends too early, on line %" PRIu64, line);
        return is_spent;
    }
    AUTO(buffer_clear) Buffer quoted = {0};
    if (quotes) {
        Bytes word = {comparison->word, MIN(comparison->word_size, MAX_QUOTED_BYTES)};
        buffer_printf(&quoted, ", where the program printed \"");
        text_append_escaped(&quoted, word, "");
        buffer_printf(&quoted, "%s\"", word.size < comparison->word_size ? "..." : "");
    }
    error_set(difference, 0, "%s line %" PRIu64 ", column %" PRIu64 "%s",
              is_spent ? "has more than was expected, from" : "differs on", line,
              comparison->column + 1, buffer_bytes(&quoted).data);
    return false;
}
