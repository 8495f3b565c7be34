#include "worker/fleet/kafka/rebuild.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/kafka/reader.h"

enum {
    PAUSE_US = 100000,
    REBUILT_OPEN_MAX = 400, /* So many fit a ledger however far apart they are. */
};

/* One partition's records, from the offset `first`: the stamp of each unfinished one, else 0. */
typedef struct Roll {
    const char *topic;
    int32_t partition;
    int64_t first;
    LIST(uint32_t) stamps;
} Roll;

typedef struct Rebuild {
    RebuildParts parts;
    Arena arena;
    Reader *reader;
    LIST(Roll) rolls;
    size_t record_count;
} Rebuild;

/* Never 0. Two timestamps share a stamp only if they are 49 days apart, to the millisecond. */
static uint32_t stamp_of(int64_t timestamp_ms) {
    return (uint32_t)((uint64_t)timestamp_ms % UINT32_MAX) + 1;
}

static int scan(Rebuild *rebuild, const rd_kafka_message_t **message, Error *error) {
    int r = reader_scan(rebuild->reader, message, error);
    if (pool_is_closing(rebuild->parts.pool))
        return error_set(error, -ECANCELED, "the worker is stopping");
    return r;
}

static int read_jobs(Rebuild *rebuild, Roll *roll, Error *error) {
    int r = reader_start_partition(rebuild->reader, roll->topic, roll->partition,
                                   RD_KAFKA_OFFSET_BEGINNING, error);
    for (const rd_kafka_message_t *message = NULL;
         r >= 0 && (r = scan(rebuild, &message, error)) > 0;) {
        if (!roll->stamps.count)
            roll->first = message->offset;
        if (message->offset < roll->first + (int64_t)roll->stamps.count)
            return error_set(error, -EAGAIN, "%s changed while it was read", roll->topic);
        while (roll->first + (int64_t)roll->stamps.count <= message->offset)
            *LIST_ADD(&rebuild->arena, &roll->stamps) = 0;
        roll->stamps.items[roll->stamps.count - 1] =
            stamp_of(rd_kafka_message_timestamp(message, NULL));
        rebuild->record_count++;
    }
    return r;
}

static void strike_off(Rebuild *rebuild, const Audit *audit) {
    Source source = audit->result->source;
    FOR_EACH (roll, rebuild->rolls) {
        uint64_t index = (uint64_t)source.offset - (uint64_t)roll->first;
        if (source.partition == roll->partition && text_equal(source.topic, roll->topic) &&
            index < roll->stamps.count &&
            roll->stamps.items[index] == stamp_of(long_or(audit->submitted_ms, -1)))
            roll->stamps.items[index] = 0;
    }
}

static int read_audits(Rebuild *rebuild, Error *error) {
    Wire *wire = rebuild->parts.wire;
    int r = reader_start(rebuild->reader, wire_topics(wire)->audit, (Offsets){0}, error);
    for (const rd_kafka_message_t *message = NULL;
         r >= 0 && (r = scan(rebuild, &message, error)) > 0;) {
        if (!message_header_is(message, HEADER_TYPE, "audit"))
            continue;
        AUTO(audit_free) Audit *audit = NULL;
        int decoded = wire_decode_audit(wire, message_value(message), WIRE_WAIT, &audit, error);
        if (decoded == -EAGAIN)
            return decoded;
        if (decoded >= 0)
            strike_off(rebuild, audit);
    }
    return r;
}

/* An open transaction hides the audit records that follow it, so this waits for it to end. */
static int await_transactions(Rebuild *rebuild, Offsets ends, Error *error) {
    const char *topic = wire_topics(rebuild->parts.wire)->audit;
    for (size_t i = 0; i < ends.count && !pool_is_closing(rebuild->parts.pool); usleep(PAUSE_US)) {
        AUTO(arena_clear) Arena arena = {0};
        Offsets stable;
        int r = topic_end_offsets(reader_client(rebuild->reader), topic, &arena, &stable, error);
        if (r < 0)
            return r;
        while (i < ends.count && (i >= stable.count || stable.items[i] >= ends.items[i]))
            i++;
    }
    return 0;
}

bool audited_has(const Audited *audited, int64_t offset) {
    uint64_t index = (uint64_t)offset - (uint64_t)audited->first;
    return index < audited->count && (audited->bits[index / 8] >> index % 8 & 1);
}

void audited_to_ledger(const Audited *audited, Ledger *ledger) {
    int64_t end = audited->first + (int64_t)audited->count;
    while (end > audited->first && !audited_has(audited, end - 1))
        end--;
    *ledger = (Ledger){.next = audited->first};
    while (ledger->next < end && ledger->open_count < REBUILT_OPEN_MAX) {
        if (audited_has(audited, ledger->next))
            ledger->next++;
        else
            ledger_open(ledger, ledger->next);
    }
    ledger->audited_until = end;
}

static void condense(const Roll *roll, Audited *audited) {
    audited->first = roll->first;
    audited->count = roll->stamps.count;
    audited->bits = xcalloc(audited->count / 8 + 1, 1);
    for (size_t i = 0; i < audited->count; i++)
        audited->bits[i / 8] |= (uint8_t)(!roll->stamps.items[i] << i % 8);
}

static int take_rolls(Rebuild *rebuild, Error *error) {
    const char *audit = wire_topics(rebuild->parts.wire)->audit;
    Offsets ends = {0};
    int r = topic_end_offsets(notebook_client(rebuild->parts.notebook), audit, &rebuild->arena,
                              &ends, error);
    bool any = false;
    FOR_EACH (end, ends)
        any |= *end > 0;
    if (!any) /* A new fleet. */
        return r;
    r = reader_new(rebuild->parts.settings, &rebuild->reader, error);
    FOR_EACH (roll, rebuild->rolls)
        r = r < 0 ? r : read_jobs(rebuild, roll, error);
    if (r < 0 || !rebuild->record_count)
        return r;
    log_info("reading %s to learn which of %zu job records are finished", audit,
             rebuild->record_count);
    r = await_transactions(rebuild, ends, error);
    return r < 0 ? r : read_audits(rebuild, error);
}

int audited_read(RebuildParts parts, Audited *all, size_t count, Error *error) {
    Rebuild rebuild = {.parts = parts};
    for (const Audited *one = all; one < all + count; one++)
        *LIST_ADD(&rebuild.arena, &rebuild.rolls) =
            (Roll){topics_lane(wire_topics(parts.wire), one->place.lane), one->place.partition};
    int r = take_rolls(&rebuild, error);
    for (size_t i = 0; r >= 0 && i < count; i++)
        condense(&rebuild.rolls.items[i], &all[i]);
    reader_free(rebuild.reader);
    arena_clear(&rebuild.arena);
    return r;
}
