/*
 * The metadata is "mayfly1:" or "mayfly2:", and then base64 of unsigned LEB128 numbers, of which
 * the first is the committed offset.
 *
 * In version 1, the steps follow from it to each further open offset and last to `next`. With no
 * steps, nothing is open and the committed offset is `next`.
 *
 * Version 2 is written only for what version 1 cannot say. It goes on with `audited_until`; the
 * number of spans; for each its tenant, batch, distance from the committed offset, length and
 * count; the distance to the first open offset, or to `next`; and the steps from there.
 */
#include "common/kafka/ledger.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"

#define FAMILY "mayfly"
#define VERSION_1 FAMILY "1:"
#define VERSION_2 FAMILY "2:"

enum {
    VERSION_1_OPEN_MAX = 600,
    STEP_MAX_BYTES = 5, /* A ledger does not stretch over 2^35 offsets. */
    STEPS_MAX_BYTES =
        2020, /* What base64 leaves, beside the head and the spans at their largest. */
};

/* FNV-1a. */
static uint32_t hash_of(Bytes name) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < name.size; i++)
        hash = (hash ^ (uint8_t)name.data[i]) * 16777619U;
    return hash;
}

Flow flow_of(Bytes tenant, Bytes batch) {
    uint32_t of_batch = hash_of(batch);
    return (Flow){hash_of(tenant), of_batch ? of_batch : 1};
}

/* The index of the first open offset at or after `offset`. */
static size_t lower_bound(const Ledger *ledger, int64_t offset) {
    size_t low = 0, high = ledger->open_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ledger->open[middle] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int64_t ledger_first_open(const Ledger *ledger, int64_t from) {
    size_t index = lower_bound(ledger, from);
    return index < ledger->open_count ? ledger->open[index] : MAX(from, ledger->next);
}

bool ledger_is_open(const Ledger *ledger, int64_t offset) {
    return offset < ledger->next && ledger_first_open(ledger, offset) == offset;
}

bool ledger_is_finished(const Ledger *ledger, int64_t offset, Flow flow) {
    for (const Span *span = ledger->spans; span < ledger->spans + ledger->span_count; span++)
        if (flow_covers(span->flow, flow) && span->from <= offset && offset < span->to)
            return false;
    return ledger_first_open(ledger, offset) != offset;
}

static int64_t lowest_of_spans(const Ledger *ledger, int64_t lowest) {
    for (size_t i = 0; i < ledger->span_count; i++)
        lowest = MIN(lowest, ledger->spans[i].from);
    return lowest;
}

bool ledger_needs_audit(const Ledger *ledger) {
    return lowest_of_spans(ledger, ledger->next) < ledger->audited_until;
}

int64_t ledger_backlog(const Ledger *ledger, int64_t low, int64_t high) {
    int64_t backlog = (int64_t)(ledger->open_count - lower_bound(ledger, low));
    for (const Span *span = ledger->spans; span < ledger->spans + ledger->span_count; span++)
        backlog += MIN(span->count, MAX(span->to - MAX(span->from, low), 0));
    return backlog + MAX(high - MAX(ledger->next, low), 0);
}

/* Open offsets. */

bool ledger_has_room(const Ledger *ledger) {
    if ((ledger->open_count + 2) * STEP_MAX_BYTES <= STEPS_MAX_BYTES)
        return true;
    /* Closing an offset joins two steps, which never makes them longer. */
    size_t bytes = 2 * STEP_MAX_BYTES;
    for (size_t i = 1; i < ledger->open_count; i++)
        for (int64_t step = ledger->open[i] - ledger->open[i - 1]; step; step >>= 7)
            bytes++;
    return bytes <= STEPS_MAX_BYTES && ledger->open_count < LEDGER_OPEN_MAX;
}

void ledger_open(Ledger *ledger, int64_t offset) {
    if (ledger_is_open(ledger, offset))
        return;
    assert(ledger->open_count < LEDGER_OPEN_MAX);
    size_t index = lower_bound(ledger, offset);
    memmove(ledger->open + index + 1, ledger->open + index,
            (ledger->open_count++ - index) * sizeof *ledger->open);
    ledger->open[index] = offset;
    ledger->next = MAX(ledger->next, offset + 1);
}

void ledger_close(Ledger *ledger, int64_t from, int64_t to) {
    assert(from <= ledger->next && from <= to);
    size_t first = lower_bound(ledger, from), last = lower_bound(ledger, to);
    memmove(ledger->open + first, ledger->open + last,
            (ledger->open_count - last) * sizeof *ledger->open);
    ledger->open_count -= last - first;
    ledger->next = MAX(ledger->next, to);
}

/* Spans. */

const Span *ledger_span(const Ledger *ledger, Flow flow) {
    for (const Span *span = ledger->spans; span < ledger->spans + ledger->span_count; span++)
        if (flow_equal(span->flow, flow))
            return span;
    return NULL;
}

static bool has_room_for_span(const Ledger *ledger, Flow flow) {
    size_t batches = 0, siblings = 0;
    for (const Span *span = ledger->spans; span < ledger->spans + ledger->span_count; span++) {
        batches += span->flow.batch != 0;
        siblings += span->flow.batch && span->flow.tenant == flow.tenant;
    }
    return ledger->span_count < LEDGER_SPANS_MAX &&
           (!flow.batch ||
            (batches < LEDGER_BATCH_SPANS_MAX && siblings < LEDGER_TENANT_BATCHES_MAX));
}

bool ledger_defer(Ledger *ledger, Flow flow, int64_t offset) {
    Span *span = (Span *)ledger_span(ledger, flow);
    if (!span && !has_room_for_span(ledger, flow))
        return false;
    if (!span) {
        span = &ledger->spans[ledger->span_count++];
        *span = (Span){flow, offset, offset};
    }
    assert(offset >= span->to);
    span->to = offset + 1;
    span->count++;
    ledger->next = MAX(ledger->next, span->to);
    return true;
}

void ledger_cut_span(Ledger *ledger, Flow flow, int64_t offset, int64_t count) {
    Span *span = (Span *)ledger_span(ledger, flow);
    span->from = MAX(span->from, offset);
    /* Records that expired were never counted off. */
    span->count = MIN(MAX(span->count - count, 1), span->to - span->from);
    if (span->from >= span->to)
        *span = ledger->spans[--ledger->span_count];
}

/* The metadata. */

static void put_number(Buffer *out, int64_t number) {
    do {
        uint8_t byte = (uint8_t)((number & 0x7f) | (number > 0x7f ? 0x80 : 0));
        buffer_append(out, &byte, 1);
        number >>= 7;
    } while (number);
}

/* Returns -1 for a number that is cut short or has more than 63 bits. */
static int64_t take_number(Bytes *in) {
    int64_t number = 0;
    for (int shift = 0; shift < 63 && in->size; shift += 7) {
        uint8_t byte = (uint8_t)*in->data++;
        in->size--;
        number |= (int64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return number;
    }
    return -1;
}

static void put_spans(const Ledger *ledger, int64_t offset, Buffer *out) {
    put_number(out, (int64_t)ledger->span_count);
    for (const Span *span = ledger->spans; span < ledger->spans + ledger->span_count; span++) {
        const int64_t numbers[] = {span->flow.tenant, span->flow.batch, span->from - offset,
                                   span->to - span->from, span->count};
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            put_number(out, numbers[i]);
    }
}

int64_t ledger_encode(const Ledger *ledger, Buffer *metadata) {
    /* Open offsets with nothing finished after them are as good as unseen. */
    size_t count = ledger->open_count;
    int64_t next = ledger->next;
    while (!ledger->span_count && count && ledger->open[count - 1] == next - 1)
        next = ledger->open[--count];

    AUTO(buffer_clear) Buffer numbers = {0};
    int64_t first = count ? ledger->open[0] : next, offset = lowest_of_spans(ledger, first);
    bool audited = ledger_needs_audit(ledger);
    bool plain = !ledger->span_count && !audited && count <= VERSION_1_OPEN_MAX;
    put_number(&numbers, offset);
    if (!plain) {
        put_number(&numbers, audited ? ledger->audited_until : 0);
        put_spans(ledger, offset, &numbers);
        put_number(&numbers, first - offset);
    }
    for (size_t i = 0; i < count; i++)
        put_number(&numbers, (i + 1 < count ? ledger->open[i + 1] : next) - ledger->open[i]);
    buffer_printf(metadata, plain ? VERSION_1 : VERSION_2);
    base64_append(metadata, buffer_bytes(&numbers));
    return offset;
}

/* Reads a distance, and goes that far from `base`. Returns -1 if either is unfit. */
static int64_t take_after(Bytes *numbers, int64_t base) {
    int64_t step = take_number(numbers);
    return base < 0 || step < 0 || step > INT64_MAX - base ? -1 : base + step;
}

static bool read_steps(Ledger *ledger, Bytes numbers, size_t most) {
    while (numbers.size) {
        int64_t next = take_after(&numbers, ledger->next);
        if (next <= ledger->next || ledger->open_count == most)
            return false;
        ledger->open[ledger->open_count++] = ledger->next;
        ledger->next = next;
    }
    return true;
}

static bool read_span(Ledger *ledger, int64_t offset, Bytes *numbers) {
    int64_t tenant = take_number(numbers), batch = take_number(numbers);
    Span span = {{(uint32_t)tenant, (uint32_t)batch}, take_after(numbers, offset)};
    span.to = take_after(numbers, span.from);
    span.count = take_number(numbers);
    if (tenant != span.flow.tenant || batch != span.flow.batch || span.to <= span.from ||
        span.count <= 0 || span.count > MIN(span.to - span.from, INT64_MAX / 1024) ||
        ledger->span_count == LEDGER_SPANS_MAX || ledger_span(ledger, span.flow))
        return false;
    ledger->spans[ledger->span_count++] = span;
    return true;
}

static bool read_version_2(Ledger *ledger, Bytes numbers) {
    int64_t offset = ledger->next;
    ledger->audited_until = take_number(&numbers);
    int64_t count = take_number(&numbers);
    while (count > 0 && read_span(ledger, offset, &numbers))
        count--;
    ledger->next = take_after(&numbers, offset);
    if (count || ledger->audited_until < 0 || lowest_of_spans(ledger, ledger->next) != offset ||
        !read_steps(ledger, numbers, LEDGER_OPEN_MAX))
        return false;
    for (size_t i = 0; i < ledger->span_count; i++)
        if (ledger->spans[i].to > ledger->next)
            return false;
    return true;
}

static bool has_prefix(Bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

int ledger_decode(Ledger *ledger, int64_t offset, Bytes metadata, Error *error) {
    Ledger read = {.next = offset > 0 ? offset : 0};
    /* Confluent's Python client ends the metadata that it copies with a zero byte. */
    if (metadata.size && !metadata.data[metadata.size - 1])
        metadata.size--;
    if (offset >= 0 && has_prefix(metadata, FAMILY)) {
        bool plain = has_prefix(metadata, VERSION_1);
        if (!plain && !has_prefix(metadata, VERSION_2))
            return error_set(error, -EBADMSG,
                             "the commit metadata is from a newer Mayfly; upgrade this one");
        AUTO(buffer_clear) Buffer decoded = {0};
        Bytes text = {metadata.data + strlen(VERSION_1), metadata.size - strlen(VERSION_1)};
        bool intact = metadata.size <= LEDGER_METADATA_MAX && base64_decode(&decoded, text) >= 0;
        Bytes numbers = buffer_bytes(&decoded);
        int64_t written_for = intact ? take_number(&numbers) : -1;
        /* A tool that moved the offset and kept the metadata meant the offset. */
        if (written_for == offset)
            intact = plain ? read_steps(&read, numbers, VERSION_1_OPEN_MAX)
                           : read_version_2(&read, numbers);
        if (written_for < 0 || !intact)
            return error_set(error, -EBADMSG,
                             "the commit metadata is damaged; reset the group's offset to %lld",
                             (long long)offset);
    }
    *ledger = read;
    return 0;
}
