#include "worker/delivery/reading.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

/* A job's bytes are kept until it has its result, so that it can be offered again. */
enum { HELD_MAX_BYTES = 256 << 20 };

bool owner_can_read(const Owner *owner) {
    return owner->loaded && !owner->doubting;
}

static bool has_memory(const Owner *owner) {
    return owner->census.held_bytes < HELD_MAX_BYTES &&
           owner->census.unpublished_bytes < DELIVERY_UNPUBLISHED_MAX_BYTES;
}

static bool has_room(const Owner *owner, const OwnedPartition *partition, Flow flow) {
    return has_memory(owner) &&
           windows_have_room(&owner->windows, partition->mark.place, flow, owner->now_ms) &&
           ledger_has_room(&partition->mark.ledger);
}

bool owner_has_read_all(const Owner *owner) {
    FOR_EACH_PARTITION (partition, owner) {
        const Ledger *ledger = &partition->mark.ledger;
        if (!partition->reached_end)
            return false;
        for (size_t i = 0; i < ledger->span_count; i++)
            if (has_room(owner, partition, ledger->spans[i].flow))
                return false;
    }
    return owner->loaded;
}

/* Transaction markers, aborted records and expired ones leave offsets with no job. */
static void close_gap(OwnedPartition *partition, int64_t from, int64_t to) {
    if (from >= to)
        return;
    partition->moved |= ledger_first_open(&partition->mark.ledger, from) < to;
    ledger_close(&partition->mark.ledger, from, to);
}

static void advance(Owner *owner, OwnedPartition *partition, int64_t offset) {
    if (!partition || owner->doubting || offset == partition->position)
        return;
    if (offset < partition->position) { /* A reader goes back only if the log has shrunk. */
        if (partition->latest.newest_ms > 0)
            partition->mark.notes.witness = partition->latest;
        owner_doubt(owner);
        return;
    }
    close_gap(partition, partition->position, MIN(offset, partition->inherited_until));
    close_gap(partition, partition->mark.ledger.next, offset);
    partition->position = offset;
}

void owner_reached(Owner *owner, Place place, const Flow *span, int64_t offset) {
    OwnedPartition *partition = owner_partition(owner, place);
    const Span *found = partition && span ? ledger_span(&partition->mark.ledger, *span) : NULL;
    if (found && offset > found->from) {
        ledger_cut_span(&partition->mark.ledger, *span, offset, 0);
        partition->moved = true;
    } else if (partition && !span) {
        advance(owner, partition, offset);
        partition->reached_end = true;
    }
}

/* Moves the reader's place, or the span's start, past a record. */
static void pass(OwnedPartition *partition, const Flow *span, Sighting record) {
    if (span) {
        ledger_cut_span(&partition->mark.ledger, *span, record.offset + 1, 1);
        return;
    }
    Witness *witness = &partition->mark.notes.witness;
    int64_t newest_ms = MAX(partition->latest.newest_ms, witness->newest_ms);
    partition->position = record.offset + 1;
    partition->latest = (Witness){record.offset, MAX(newest_ms, record.timestamp_ms)};
    /* Nothing precedes a log's first record, so that one needs no vouching. */
    if (record.offset == 0 && !witness->newest_ms && record.timestamp_ms > 0) {
        *witness = partition->latest;
        partition->unnoted = true;
    }
}

/* A record moves only toward narrower spans: from the log to its tenant's, and to its batch's. */
static Reading route(const Owner *owner, OwnedPartition *partition, const Flow *span,
                     Sighting record) {
    Ledger *ledger = &partition->mark.ledger;
    Flow batch = record.flow, tenant = {batch.tenant};
    if (span && span->batch)
        return has_room(owner, partition, batch) ? READING_TAKE : READING_HOLD;
    bool deferred;
    if (!span && ledger_span(ledger, tenant))
        deferred = ledger_defer(ledger, tenant, record.offset);
    else if (!ledger_span(ledger, batch) && has_room(owner, partition, batch))
        return READING_TAKE;
    else if (!span)
        deferred = ledger_defer(ledger, batch, record.offset) ||
                   ledger_defer(ledger, tenant, record.offset);
    else /* If it is the tenant that lacks room, a span for each of its batches gains nothing. */
        deferred = (ledger_span(ledger, batch) ||
                    windows_are_in_use(&owner->windows, partition->mark.place, batch)) &&
                   ledger_defer(ledger, batch, record.offset);
    partition->moved |= deferred;
    return deferred ? READING_SKIP : READING_HOLD;
}

Reading owner_show(Owner *owner, Place place, const Flow *span, Sighting record) {
    assert(owner->loaded);
    OwnedPartition *partition = owner_partition(owner, place);
    if (!span)
        advance(owner, partition, record.offset);
    if (!partition || owner->doubting)
        return READING_SKIP;

    const Ledger *ledger = &partition->mark.ledger;
    Reading reading = READING_SKIP;
    if (span || record.offset >= ledger->next)
        reading = route(owner, partition, span, record);
    else if (record.offset < partition->inherited_until && ledger_is_open(ledger, record.offset))
        reading = has_memory(owner) ? READING_TAKE : READING_HOLD;
    if (reading == READING_SKIP)
        pass(partition, span, record);
    return reading;
}

void owner_accept(Owner *owner, const Flow *span, OwnerEntry *entry) {
    OwnedPartition *home = entry->home = owner_partition(owner, entry->place);
    assert(span || home->position == entry->record.offset);
    ledger_open(&home->mark.ledger, entry->record.offset);
    pass(home, span, entry->record);
    entry->noted_attempts = mark_attempts(&home->mark, entry->record.offset);
    entry->said = (OwnerWord){DEMAND_WANTED, entry->noted_attempts};
    entry->heard = (RunnerWord){STAGE_WAITING, entry->noted_attempts};
    entry->seat = windows_enter(&owner->windows, entry->place, entry->record.flow, entry->bytes);
    TAILQ_INSERT_TAIL(&owner->entries, entry, link);
    owner->census.held_bytes += entry->bytes;
}

int64_t owner_next_wanted(const Owner *owner, Place place) {
    const OwnedPartition *partition = owner_partition(owner, place);
    if (!partition)
        return -1;
    if (partition->position < partition->inherited_until)
        return ledger_first_open(&partition->mark.ledger, partition->position);
    return MAX(partition->position, partition->mark.ledger.next);
}

void owner_each_span(Owner *owner, SpanVisit *visit, void *context) {
    size_t turn = owner->span_turns++;
    for (size_t i = 0; owner_can_read(owner) && i < owner->partition_count; i++) {
        const OwnedPartition *partition = &owner->partitions[(turn + i) % owner->partition_count];
        const Ledger *ledger = &partition->mark.ledger;
        /* Or the reader would find open what was taken here, and take it too. */
        if (partition->position < partition->inherited_until)
            continue;
        Flow flows[LEDGER_SPANS_MAX];
        size_t count = ledger->span_count;
        for (size_t j = 0; j < count; j++)
            flows[j] = ledger->spans[(turn / owner->partition_count + j) % count].flow;
        for (size_t j = 0; j < count; j++) {
            bool room = has_room(owner, partition, flows[j]);
            if (room || !flows[j].batch)
                visit(context, partition->mark.place, *ledger_span(ledger, flows[j]), room);
        }
    }
}
