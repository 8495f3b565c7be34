#include "worker/run/judge/check.h"

#include <string.h>

#include "common/base/text_file.h"

enum { MAX_SPACE_AFTER_MARKER = 4096 };

static bool starts_with(Bytes text, const char *prefix) {
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

/* The text after a byte-order mark, as UTF-8. What has none, or is not text, stays as it is. */
static Bytes unmarked(Bytes text, Buffer *converted) {
    if (starts_with(text, "\xef\xbb\xbf"))
        return (Bytes){text.data + 3, text.size - 3};
    if (!starts_with(text, "\xff\xfe") && !starts_with(text, "\xfe\xff"))
        return text;
    FILE *file = fmemopen((void *)text.data, text.size, "r");
    if (!file)
        abort();
    TextSource source;
    int code = text_source_open(&source, file, NULL);
    while (code >= 0 && (code = text_source_read(&source, converted, NULL)) > 0)
        continue;
    text_source_close(&source);
    fclose(file);
    return code < 0 ? text : buffer_bytes(converted);
}

void check_expect(Check *check, CompareRules rules, Bytes expected) {
    Bytes clean = unmarked(expected, &check->converted);
    bool has_crlf = rules.mode == COMPARE_EXACT && memmem(clean.data, clean.size, "\r\n", 2);
    /* The clean reading comes first, since its difference is the one to report. */
    if (clean.data != expected.data || has_crlf)
        check->readings[check->reading_count++] = (Comparison){rules, clean, has_crlf};
    check->readings[check->reading_count++] = (Comparison){rules, expected};
}

void check_hold(Check *check, Buffer *held, size_t max_bytes) {
    check->held = held;
    check->max_held_bytes = max_bytes;
}

static void compare(Check *check, Bytes output) {
    if (check->held && check->held->size <= check->max_held_bytes)
        buffer_append(check->held, output.data, output.size);
    for (size_t i = 0; i < check->reading_count; i++)
        comparison_feed(&check->readings[i], output);
}

static Bytes without_trailing_space(Bytes text) {
    while (text.size > 0 && byte_is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

void check_feed(Check *check, Bytes output) {
    if (!check->marker) {
        compare(check, output);
        return;
    }
    Buffer *tail = &check->tail;
    Bytes marker = without_trailing_space(bytes_of(check->marker));
    size_t searched = tail->size > marker.size ? tail->size - marker.size : 0;
    buffer_append(tail, output.data, output.size);
    check->marker_seen = check->marker_seen || memmem(tail->data + searched, tail->size - searched,
                                                      marker.data, marker.size);
    size_t keep = marker.size + MAX_SPACE_AFTER_MARKER;
    if (tail->size > keep) {
        compare(check, (Bytes){tail->data, tail->size - keep});
        memmove(tail->data, tail->data + tail->size - keep, keep);
        tail->size = keep;
    }
}

/* Where the marker starts, if the text ends with it. Otherwise NULL. */
static const char *final_marker(const Check *check, Bytes text) {
    Bytes marker = without_trailing_space(bytes_of(check->marker));
    text = without_trailing_space(text);
    if (text.size < marker.size)
        return NULL;
    const char *start = text.data + text.size - marker.size;
    return memcmp(start, marker.data, marker.size) == 0 ? start : NULL;
}

/* The marker is no part of the answer, unless the expected output ends with it too. */
static bool finish_marker(Check *check, Mismatch *mismatch) {
    Bytes tail = buffer_bytes(&check->tail);
    const char *start = final_marker(check, tail);
    if (!start) {
        mismatch->reason = "end_marker_missing";
        error_set(&mismatch->sentence, 0, "The program exited with code 0, but %s",
                  check->marker_seen ? "more output follows the job's end_marker"
                                     : "never printed the job's end_marker, so it stopped early");
        return false;
    }
    if (check->reading_count == 0 || !final_marker(check, check->readings[0].expected))
        tail.size = (size_t)(start - tail.data);
    compare(check, tail);
    return true;
}

void check_finish(Check *check, Mismatch *mismatch) {
    mismatch->reason = NULL;
    if (check->marker && !finish_marker(check, mismatch))
        return;
    if (check->held && check->held->size > check->max_held_bytes) {
        mismatch->reason = "output_too_large";
        error_set(&mismatch->sentence, 0,
                  "The output is over the %s that its checker would be given",
                  size_text((int64_t)check->max_held_bytes).text);
    }
    if (check->reading_count == 0)
        return;
    Error difference;
    for (size_t i = 0; i < check->reading_count; i++)
        if (comparison_finish(&check->readings[i], check->quotes, i == 0 ? &difference : NULL))
            return;
    mismatch->reason = "output_differs";
    error_set(&mismatch->sentence, 0, "The output %s", difference.text);
}

void check_clear(Check *check) {
    buffer_clear(&check->tail);
    buffer_clear(&check->converted);
}
