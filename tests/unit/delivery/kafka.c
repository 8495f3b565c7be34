/* Kafka as the protocol relies on it: eager rebalances, fenced offsets and transactions. */
#include <stdio.h>
#include <string.h>

#include "tests/unit/delivery/world.h"

Place place_of(int partition) {
    return (Place){partition % 2 ? LANE_INTERACTIVE : LANE_BATCH, partition / 2};
}

static int partition_of(Place place) {
    return place.partition * 2 + (place.lane == LANE_INTERACTIVE);
}

static void read_committed(const World *world, int partition, Ledger *ledger) {
    const Committed *committed = &world->committed[partition];
    if (ledger_decode(ledger, committed->offset, bytes_of(committed->metadata), NULL) < 0)
        abort();
}

int64_t kafka_backlog(const World *world) {
    int64_t backlog = 0;
    for (int partition = 0; partition < PARTITIONS; partition++) {
        Ledger ledger;
        read_committed(world, partition, &ledger);
        backlog += ledger_backlog(&ledger, 0, world->ends[partition]);
    }
    return backlog;
}

static bool is_stable(const World *world, int partition) {
    for (const SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++)
        if (worker->transaction.pending && worker->transaction.has[partition])
            return world->flaw == FLAW_UNSTABLE_OFFSETS;
    return true;
}

/* The group. */

static void start_rebalance(World *world) {
    world->rebalancing = true;
}

void kafka_leave(SimWorker *worker) {
    worker->member = worker->rejoined = false;
    start_rebalance(worker->world);
}

static void finish_rebalance(World *world) {
    SimWorker *members[WORKERS];
    int count = 0;
    for (SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++) {
        if (worker->member && !worker->rejoined)
            return;
        if (worker->member)
            members[count++] = worker;
    }
    world->generation++;
    world->rebalancing = false;
    for (int partition = 0; partition < PARTITIONS; partition++)
        world->owners[partition] = count ? members[world_random(world, count)] : NULL;
    for (int i = 0; i < count; i++)
        members[i]->rejoined = false;
}

void kafka_tick(World *world) {
    for (SimWorker *worker = world->workers; worker < world->workers + WORKERS; worker++) {
        if (worker->member && world->now_ms - worker->heard_ms > GROUP_TIMEOUT_MS)
            kafka_leave(worker);
        if (world->now_ms - worker->transaction.opened_ms > TRANSACTION_TIMEOUT_MS)
            worker->transaction.pending = false;
    }
    if (world->rebalancing)
        finish_rebalance(world);
}

static void heartbeat(SimWorker *worker) {
    World *world = worker->world;
    worker->heard_ms = world->now_ms;
    if (!worker->seated) {
        if (worker->delivery.owner.assigned)
            owner_revoke(&worker->delivery.owner);
        if (worker->member)
            kafka_leave(worker);
    } else if (!worker->member || world->rebalancing) {
        if (worker->delivery.owner.assigned)
            owner_revoke(&worker->delivery.owner);
        worker->member = worker->rejoined = true;
        start_rebalance(world);
    } else if (worker->generation != world->generation) {
        Place places[PARTITIONS];
        size_t count = 0;
        for (int partition = 0; partition < PARTITIONS; partition++) {
            worker->positions[partition] = -1;
            if (world->owners[partition] == worker)
                places[count++] = place_of(partition);
        }
        worker->generation = world->generation;
        owner_assign(&worker->delivery.owner, places, count);
    }
}

/* The consumer. */

static JobRecord *record_from(World *world, int partition, int64_t offset) {
    for (JobRecord *record = world->records; record < world->records + RECORDS; record++)
        if (record->partition == partition && record->offset >= offset)
            return record;
    return NULL;
}

/* Returns false if the record has to be shown again. */
static bool show(SimWorker *worker, const Flow *span, JobRecord *record) {
    Reading reading = owner_show(&worker->delivery.owner, place_of(record->partition), span,
                                 (Sighting){record->offset, record->produced_ms, record->flow});
    if (reading == READING_HOLD || (reading == READING_TAKE && !world_random(worker->world, 10)))
        return false; /* As for a schema that has to be looked up. */
    if (reading == READING_TAKE)
        worker_accept(worker, span, record);
    return true;
}

static void reread(void *context, Place place, Span span, UNUSED bool has_room) {
    SimWorker *worker = context;
    for (int64_t offset = span.from; offset < span.to && world_random(worker->world, 8);) {
        JobRecord *record = record_from(worker->world, partition_of(place), offset);
        if (flow_covers(span.flow, record->flow) && !show(worker, &span.flow, record))
            return;
        offset = record->offset + 1;
        if (world_random(worker->world, 2))
            owner_reached(&worker->delivery.owner, place, &span.flow, offset);
    }
}

static void fetch(SimWorker *worker, int partition) {
    World *world = worker->world;
    Owner *owner = &worker->delivery.owner;
    Place place = place_of(partition);
    int64_t *position = &worker->positions[partition];
    if (!owner_partition(owner, place))
        return;
    if (*position < 0 && is_stable(world, partition))
        *position = world->committed[partition].offset;

    while (*position >= 0 && owner_can_read(owner) && world_random(world, 4)) {
        JobRecord *record = record_from(world, partition, *position);
        if (!record)
            owner_reached(owner, place, NULL, world->ends[partition]);
        if (!record || record->produced_ms > world->now_ms || !show(worker, NULL, record))
            return;
        bool seek = world_random(world, 2);
        *position = seek ? owner_next_wanted(owner, place) : record->offset + 1;
    }
}

/* The committer. */

static void load(SimWorker *worker) {
    const Commit *commit = &worker->delivery.owner.commit;
    for (Mark *mark = commit->request.marks;
         mark < commit->request.marks + commit->request.mark_count; mark++) {
        if (!is_stable(worker->world, partition_of(mark->place)))
            return;
        read_committed(worker->world, partition_of(mark->place), &mark->ledger);
        notes_decode(&mark->notes, buffer_bytes(&worker->world->notes[partition_of(mark->place)]));
    }
    worker->kafka_step = KAFKA_IDLE;
    owner_loaded(&worker->delivery.owner,
                 world_strikes(worker->world, WEATHER_BAD_COMMITS, 8) ? LOAD_FAILED : LOAD_DONE);
}

static Committed encode(const Ledger *ledger, Flaw flaw) {
    AUTO(buffer_clear) Buffer metadata = {0};
    AUTO(free) Ledger *flawed = NULL;
    if (flaw == FLAW_NO_SPANS) {
        ledger = flawed = memcpy(xcalloc(1, sizeof *ledger), ledger, sizeof *ledger);
        flawed->span_count = 0;
    }
    Committed committed = {.offset = ledger_encode(ledger, &metadata)};
    if (flaw == FLAW_COMMIT_PAST_OPEN)
        committed.offset = ledger->next;
    else if (flaw != FLAW_NO_METADATA)
        (void)snprintf(committed.metadata, sizeof committed.metadata, "%s", metadata.data);
    return committed;
}

static void send_offsets(SimWorker *worker) {
    World *world = worker->world;
    const Commit *commit = &worker->delivery.owner.commit;
    bool fenced = !worker->member || worker->commit_generation != world->generation;
    worker->outcome = COMMIT_ABORTED;
    worker->kafka_step = KAFKA_REPORT;
    if ((fenced && world->flaw != FLAW_NO_FENCE) || world_strikes(world, WEATHER_BAD_COMMITS, 8))
        return;

    Transaction *transaction = &worker->transaction;
    *transaction = (Transaction){true, world->now_ms, .count = commit->entry_count};
    for (const Mark *mark = commit->request.marks;
         mark < commit->request.marks + commit->request.mark_count; mark++) {
        transaction->has[partition_of(mark->place)] = true;
        transaction->offsets[partition_of(mark->place)] = encode(&mark->ledger, world->flaw);
    }
    for (size_t i = 0; i < commit->entry_count; i++) {
        transaction->records[i] = ((SimJob *)commit->entries[i]->peer)->record;
        transaction->said[i] = ((SimJob *)commit->entries[i]->peer)->said;
    }
    worker->kafka_step = KAFKA_END;
}

static void end_transaction(SimWorker *worker) {
    World *world = worker->world;
    Transaction *transaction = &worker->transaction;
    bool commits = transaction->pending && !world_strikes(world, WEATHER_BAD_COMMITS, 8);
    transaction->pending = false;
    for (int partition = 0; commits && partition < PARTITIONS; partition++)
        if (transaction->has[partition])
            world->committed[partition] = transaction->offsets[partition];
    for (size_t i = 0; commits && i < transaction->count; i++) {
        transaction->records[i]->said = transaction->said[i];
        world_require(world, ++transaction->records[i]->results == 1, "no record has two results");
    }
    bool reply_lost = world_strikes(world, WEATHER_BAD_COMMITS, 8);
    worker->outcome = commits && !reply_lost                      ? COMMIT_DONE
                      : world->flaw == FLAW_UNKNOWN_MEANS_ABORTED ? COMMIT_ABORTED
                                                                  : COMMIT_UNKNOWN;
    worker->kafka_step = KAFKA_REPORT;
}

/* A write is stored and answered at different times, and can fail after it was stored. */
static void write_notes(SimWorker *worker) {
    World *world = worker->world;
    const OwnerRequest *request = &worker->delivery.owner.noting;
    if (worker->noted) {
        owner_noted(&worker->delivery.owner, !world_strikes(world, WEATHER_BAD_COMMITS, 8));
        return;
    }
    worker->noted = true;
    for (size_t i = 0; world->flaw != FLAW_NO_NOTES && i < request->mark_count; i++) {
        Buffer *text = &world->notes[partition_of(request->marks[i].place)];
        text->size = 0;
        notes_encode(&request->marks[i].notes, text);
    }
}

void kafka_serve(SimWorker *worker) {
    World *world = worker->world;
    if (world_random(world, 3) == 0)
        heartbeat(worker);
    for (int partition = 0; partition < PARTITIONS; partition++)
        fetch(worker, partition);
    if (world_random(world, 2))
        owner_each_span(&worker->delivery.owner, reread, worker);
    if (worker->delivery.owner.noting.pending && world_random(world, 2))
        write_notes(worker);

    if (worker->kafka_step == KAFKA_IDLE || world_random(world, 2))
        return;
    if (worker->kafka_step == KAFKA_LOAD) {
        load(worker);
    } else if (worker->kafka_step == KAFKA_SEND_OFFSETS) {
        send_offsets(worker);
    } else if (worker->kafka_step == KAFKA_END) {
        end_transaction(worker);
    } else {
        worker->kafka_step = KAFKA_IDLE;
        owner_committed(&worker->delivery.owner, worker->outcome);
    }
}
