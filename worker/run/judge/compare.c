#include "worker/run/judge/compare.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/text.h"

enum { MAX_QUOTED_BYTES = 40, MAX_SPACE_AFTER_MARKER = 4096 };

static bool is_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static Bytes expected_rest(const Comparison *comparison) {
    return (Bytes){comparison->expected.data + comparison->position,
                   comparison->expected.size - comparison->position};
}

static void skip_expected_space(Comparison *comparison) {
    while (comparison->position < comparison->expected.size &&
           is_space(comparison->expected.data[comparison->position]))
        comparison->position++;
}

static Bytes first_token(Bytes text) {
    size_t size = 0;
    while (size < text.size && !is_space(text.data[size]))
        size++;
    return (Bytes){text.data, size};
}

/* Plain decimals only: "nan", "inf" and "0x10" are words, and match only themselves. */
static bool read_number(Bytes token, double *number) {
    char text[COMPARE_MAX_NUMBER_BYTES + 1] = "";
    if (token.size == 0 || token.size > COMPARE_MAX_NUMBER_BYTES)
        return false;
    memcpy(text, token.data, token.size);
    char *end;
    *number = strtod(text, &end);
    return strspn(text, "0123456789+-.eE") == token.size && !*end && isfinite(*number);
}

static bool numbers_agree(const Comparison *comparison, Bytes token) {
    double got;
    double wanted;
    return read_number((Bytes){comparison->token, comparison->token_size}, &got) &&
           read_number(token, &wanted) &&
           fabs(got - wanted) <= comparison->tolerance * fmax(1, fabs(wanted));
}

static void end_token(Comparison *comparison) {
    if (comparison->token_size == 0)
        return;
    Bytes token = first_token(expected_rest(comparison));
    bool same = !comparison->token_differs && comparison->token_size == token.size;
    if (same || (comparison->mode == COMPARE_FLOAT && numbers_agree(comparison, token)))
        comparison->position += token.size;
    else
        comparison->differs = true;
    comparison->token_size = 0;
    comparison->token_differs = false;
}

static void extend_token(Comparison *comparison, char byte) {
    if (comparison->token_size == 0)
        skip_expected_space(comparison);
    Bytes rest = expected_rest(comparison);
    size_t at = comparison->token_size++;
    comparison->token_differs |= at >= rest.size || rest.data[at] != byte;
    if (at < sizeof comparison->token)
        comparison->token[at] = byte;
}

static void match_byte(Comparison *comparison, char byte) {
    Bytes rest = expected_rest(comparison);
    if (rest.size > 0 && rest.data[0] == byte)
        comparison->position++;
    else
        comparison->differs = true;
}

void comparison_feed(Comparison *comparison, Bytes output) {
    for (size_t i = 0; i < output.size && !comparison->differs; i++) {
        char byte = output.data[i];
        if (comparison->mode == COMPARE_EXACT)
            match_byte(comparison, byte);
        else if (is_space(byte))
            end_token(comparison);
        else
            extend_token(comparison, byte);
        comparison->newlines += byte == '\n' && !comparison->differs;
    }
}

bool comparison_finish(Comparison *comparison, Error *difference) {
    bool exact = comparison->mode == COMPARE_EXACT;
    if (!exact && !comparison->differs) {
        end_token(comparison);
        skip_expected_space(comparison);
    }
    Bytes wanted = expected_rest(comparison);
    uint64_t line = comparison->newlines + 1;
    if (wanted.size == 0) {
        error_set(difference, 0, "has more than was expected, from line %" PRIu64, line);
        return !comparison->differs;
    }
    if (wanted.size > MAX_QUOTED_BYTES)
        wanted.size = MAX_QUOTED_BYTES;
    AUTO(buffer_clear) Buffer quoted = {0};
    text_append_escaped(&quoted, exact ? wanted : first_token(wanted), "");
    error_set(difference, 0, "%s on line %" PRIu64 ", where \"%s\" was expected",
              comparison->differs ? "differs" : "ends", line, quoted.data);
    return false;
}

void ending_feed(Ending *ending, Bytes output) {
    Buffer *tail = &ending->tail;
    size_t keep = strlen(ending->marker) + MAX_SPACE_AFTER_MARKER;
    buffer_append(tail, output.data, output.size);
    if (tail->size > keep) {
        memmove(tail->data, tail->data + tail->size - keep, keep);
        tail->size = keep;
    }
}

static Bytes without_trailing_space(Bytes text) {
    while (text.size > 0 && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

bool ending_finish(Ending *ending) {
    Bytes tail = without_trailing_space(buffer_bytes(&ending->tail));
    Bytes marker = without_trailing_space(bytes_of(ending->marker));
    bool found = tail.size >= marker.size &&
                 memcmp(tail.data + tail.size - marker.size, marker.data, marker.size) == 0;
    buffer_clear(&ending->tail);
    return found;
}
