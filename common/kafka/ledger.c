/*
 * Version 1 of the metadata is "mayfly1:" and then base64 of unsigned LEB128 numbers: the committed
 * offset, and the steps from it to each further open offset and last to `next`. With no steps,
 * nothing is open and the committed offset is `next`.
 */
#include "common/kafka/ledger.h"

#include <assert.h>
#include <string.h>

#include "common/base/text.h"

#define FAMILY "mayfly"
#define VERSION_1 FAMILY "1:"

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

int64_t ledger_first_unfinished(const Ledger *ledger, int64_t from) {
    size_t index = lower_bound(ledger, from);
    if (index < ledger->open_count)
        return ledger->open[index];
    return from > ledger->next ? from : ledger->next;
}

bool ledger_is_finished(const Ledger *ledger, int64_t offset) {
    return ledger_first_unfinished(ledger, offset) != offset;
}

int64_t ledger_backlog(const Ledger *ledger, int64_t low, int64_t high) {
    int64_t unseen_from = ledger->next > low ? ledger->next : low;
    int64_t open = (int64_t)(ledger->open_count - lower_bound(ledger, low));
    return open + (high > unseen_from ? high - unseen_from : 0);
}

bool ledger_open(Ledger *ledger, int64_t offset) {
    assert(!ledger_is_finished(ledger, offset));
    if (offset < ledger->next)
        return true;
    if (ledger->open_count == LEDGER_OPEN_MAX)
        return false;
    ledger->open[ledger->open_count++] = offset;
    ledger->next = offset + 1;
    return true;
}

void ledger_close(Ledger *ledger, int64_t from, int64_t to) {
    assert(from <= ledger->next && from <= to);
    size_t first = lower_bound(ledger, from), last = lower_bound(ledger, to);
    memmove(ledger->open + first, ledger->open + last,
            (ledger->open_count - last) * sizeof *ledger->open);
    ledger->open_count -= last - first;
    if (to > ledger->next)
        ledger->next = to;
}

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

int64_t ledger_encode(const Ledger *ledger, Buffer *metadata) {
    /* Open offsets with nothing finished after them are as good as unseen. */
    size_t count = ledger->open_count;
    int64_t next = ledger->next;
    while (count && ledger->open[count - 1] == next - 1)
        next = ledger->open[--count];

    AUTO(buffer_clear) Buffer numbers = {0};
    int64_t offset = count ? ledger->open[0] : next;
    put_number(&numbers, offset);
    for (size_t i = 0; i < count; i++)
        put_number(&numbers, (i + 1 < count ? ledger->open[i + 1] : next) - ledger->open[i]);
    buffer_printf(metadata, VERSION_1);
    base64_append(metadata, buffer_bytes(&numbers));
    return offset;
}

static bool read_steps(Ledger *ledger, Bytes numbers) {
    while (numbers.size) {
        int64_t step = take_number(&numbers);
        if (step <= 0 || step > INT64_MAX - ledger->next || ledger->open_count == LEDGER_OPEN_MAX)
            return false;
        ledger->open[ledger->open_count++] = ledger->next;
        ledger->next += step;
    }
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
        if (!has_prefix(metadata, VERSION_1))
            return error_set(error, -EBADMSG,
                             "the commit metadata is from a newer Mayfly; upgrade this one");
        AUTO(buffer_clear) Buffer decoded = {0};
        Bytes text = {metadata.data + strlen(VERSION_1), metadata.size - strlen(VERSION_1)};
        bool intact = metadata.size <= LEDGER_METADATA_MAX && base64_decode(&decoded, text) >= 0;
        Bytes numbers = buffer_bytes(&decoded);
        int64_t written_for = intact ? take_number(&numbers) : -1;
        /* A tool that moved the offset and kept the metadata meant the offset. */
        if (written_for < 0 || (written_for == offset && !read_steps(&read, numbers)))
            return error_set(error, -EBADMSG,
                             "the commit metadata is damaged; reset the group's offset to %lld",
                             (long long)offset);
    }
    *ledger = read;
    return 0;
}
