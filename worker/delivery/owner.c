#include "worker/delivery/owner.h"

#include <assert.h>
#include <sys/param.h>

enum {
    COMMIT_MAX_BYTES = 16 << 20,
    /* With jobs still waiting, transactions start this far apart, so that each carries more. */
    PACE_MIN_MS = 200,
    PACE_MAX_MS = 1000,
    PACE_SHARE = 4,         /* A result may wait 1/4 of the time that its job did. */
    PACE_MAX_ENTRIES = 256, /* With so many, a transaction's own cost no longer shows. */
    RENEW_MS = 3600000,     /* Some brokers expire whatever has not been committed for a while. */
};

void owner_init(Owner *owner, OwnerOptions options, OwnerPorts ports) {
    *owner = (Owner){.options = options, .ports = ports};
    owner->windows.budget_bytes = (int64_t)options.read_ahead_bytes;
    TAILQ_INIT(&owner->entries);
}

void owner_clear(Owner *owner) {
    free(owner->partitions);
    free(owner->commit.request.marks);
    free(owner->noting.marks);
    owner_init(owner, owner->options, owner->ports);
}

bool owner_has_noted_all(const Owner *owner) {
    return owner->notes_done >= owner->notes_needed;
}

OwnedPartition *owner_partition(const Owner *owner, Place place) {
    FOR_EACH_PARTITION (partition, owner)
        if (place_equal(partition->mark.place, place))
            return partition;
    return NULL;
}

/* Words to the runner. */

static void say(Owner *owner, OwnerEntry *entry, Demand demand) {
    OwnerWord word = {demand, entry->noted_by <= owner->notes_done ? entry->noted_attempts : -1};
    if (word.demand == entry->said.demand && word.noted_attempts == entry->said.noted_attempts)
        return;
    entry->said = word;
    owner->options.tell(entry);
}

static Demand demand_by_home(const OwnerEntry *entry) {
    return entry->home ? DEMAND_WANTED : DEMAND_FOREIGN;
}

static void review(Owner *owner, OwnerEntry *entry) {
    if (entry->said.demand != DEMAND_COMMITTING && entry->said.demand != DEMAND_PUBLISHED)
        say(owner, entry, demand_by_home(entry));
}

static bool is_publishable(const OwnerEntry *entry) {
    return entry->said.demand == DEMAND_WANTED && entry->heard.stage == STAGE_FINISHED;
}

/* Assignments. */

static void evict(Owner *owner, OwnerEntry *entry) {
    if (TAKE(entry->home))
        windows_leave(&owner->windows, &entry->seat);
}

void owner_revoke(Owner *owner) {
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        owner->windows.partitions[lane] = 0;
    free(TAKE(owner->partitions));
    owner->partition_count = owner->notes_needed = 0;
    owner->assigned = owner->loaded = owner->doubting = false;
    owner->assignment++;
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link) {
        evict(owner, entry);
        review(owner, entry);
    }
}

void owner_assign(Owner *owner, const Place *places, size_t count) {
    owner_revoke(owner);
    if (owner->closing)
        return;
    owner->partitions = xcalloc(count + 1, sizeof *owner->partitions);
    owner->partition_count = count;
    for (size_t i = 0; i < count; i++) {
        owner->partitions[i].mark.place = places[i];
        owner->windows.partitions[places[i].lane]++;
    }
    owner->assigned = true;
    owner->loaded = count == 0;
    owner->commit.request.retry_ms = 0;
    owner->renewed_ms = owner->now_ms;
}

static void rejoin(Owner *owner) {
    owner_revoke(owner);
    owner->ports.rejoin(owner->ports.context);
}

void owner_vouch(Owner *owner, Place place, Witness next) {
    OwnedPartition *partition = owner_partition(owner, place);
    Witness *witness = &partition->mark.notes.witness;
    if (!owner->doubting && next.offset > witness->offset) {
        *witness = next;
        partition->unnoted = true;
    }
}

void owner_doubt(Owner *owner) {
    owner->doubting = true;
    FOR_EACH_PARTITION (partition, owner)
        partition->unnoted = true; /* Deleting a topic deletes its notes. */
}

/* Requests to Kafka. */

static void begin(Owner *owner, OwnerRequest *request) {
    Mark *marks = xrealloc(request->marks, owner->partition_count, sizeof *marks);
    *request = (OwnerRequest){true, owner->assignment, owner->now_ms, .marks = marks};
}

static Mark *mark_of(OwnerRequest *request, const OwnedPartition *partition) {
    for (size_t i = 0; i < request->mark_count; i++)
        if (place_equal(request->marks[i].place, partition->mark.place))
            return &request->marks[i];
    request->marks[request->mark_count] = partition->mark;
    return &request->marks[request->mark_count++];
}

/* Returns whether the partitions are still those that it was made for. */
static bool end(Owner *owner, OwnerRequest *request, bool success) {
    bool current = request->assignment == owner->assignment;
    request->pending = false;
    if (current && !success)
        request->retry_ms = owner->now_ms + DELIVERY_RETRY_MS;
    return current;
}

static void start_load(Owner *owner) {
    OwnerRequest *request = &owner->commit.request;
    begin(owner, request);
    FOR_EACH_PARTITION (partition, owner)
        mark_of(request, partition);
    request->started_ms -= PACE_MAX_MS; /* The first result need not keep its distance. */
    owner->ports.load(owner->ports.context, request->marks, request->mark_count);
}

static void mark_published(Owner *owner, OwnerEntry *entry) {
    if (entry->home)
        ledger_close(&entry->home->mark.ledger, entry->record.offset, entry->record.offset + 1);
    if (entry->home && entry->noted_attempts)
        mark_set_attempts(&entry->home->mark, entry->record.offset, 0);
    say(owner, entry, DEMAND_PUBLISHED);
    owner->ports.published(owner->ports.context, entry);
}

void owner_loaded(Owner *owner, LoadOutcome outcome) {
    if (outcome == LOAD_REPLACED) /* The reader has started from the old ledger's offset. */
        rejoin(owner);
    if (!end(owner, &owner->commit.request, outcome != LOAD_FAILED) || outcome == LOAD_FAILED)
        return;
    const Mark *marks = owner->commit.request.marks;
    FOR_EACH_PARTITION (partition, owner) {
        if (partition->loaded)
            continue;
        partition->loaded = true;
        partition->mark = marks[partition - owner->partitions];
        const Ledger *ledger = &partition->mark.ledger;
        if (ledger->open_count)
            partition->inherited_until = ledger->open[ledger->open_count - 1] + 1;
    }
    /* After a commit whose outcome was unknown, this is how its entries learn it. */
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link)
        if (is_publishable(entry) &&
            ledger_is_finished(&marks[entry->home - owner->partitions].ledger, entry->record.offset,
                               entry->record.flow))
            mark_published(owner, entry);
    owner->loaded = true;
}

static void start_commit(Owner *owner) {
    Commit *commit = &owner->commit;
    begin(owner, &commit->request);
    commit->entry_count = 0;
    size_t bytes = 0;
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link) {
        if (!is_publishable(entry))
            continue;
        /* The offset goes along even when it has not changed, because sending it is the fence. */
        ledger_close(&mark_of(&commit->request, entry->home)->ledger, entry->record.offset,
                     entry->record.offset + 1);
        say(owner, entry, DEMAND_COMMITTING);
        commit->entries[commit->entry_count++] = entry;
        bytes += entry->heard.result_bytes;
        if (commit->entry_count == OWNER_COMMIT_MAX_ENTRIES || bytes >= COMMIT_MAX_BYTES)
            break;
    }
    FOR_EACH_PARTITION (partition, owner) {
        if (partition->moved)
            mark_of(&commit->request, partition);
        partition->moved = false;
    }
    owner->ports.commit(owner->ports.context, commit);
}

void owner_committed(Owner *owner, CommitOutcome outcome) {
    Commit *commit = &owner->commit;
    for (size_t i = 0; i < commit->entry_count; i++) {
        if (outcome == COMMIT_DONE)
            mark_published(owner, commit->entries[i]);
        else
            say(owner, commit->entries[i], demand_by_home(commit->entries[i]));
    }
    if (!end(owner, &commit->request, outcome == COMMIT_DONE) || outcome == COMMIT_DONE)
        return;
    for (size_t i = 0; i < commit->request.mark_count; i++)
        owner_partition(owner, commit->request.marks[i].place)->moved = true;
    if (outcome == COMMIT_UNKNOWN)
        owner->loaded = false;
}

/* A job that queued for long will not miss a moment more. */
static int64_t pace_ms(const OwnerEntry *entry) {
    if (entry->place.lane == LANE_INTERACTIVE)
        return 0;
    return entry->heard.urgent ? PACE_MIN_MS
                               : MAX(entry->heard.waited_ms / PACE_SHARE, PACE_MIN_MS);
}

/* When the next transaction should start, or INT64_MAX if there is nothing to commit. */
static int64_t commit_due_ms(const Owner *owner) {
    const OwnerCensus *census = &owner->census;
    int64_t last_ms = owner->commit.request.started_ms;
    bool is_full =
        census->results >= PACE_MAX_ENTRIES || census->unpublished_bytes >= COMMIT_MAX_BYTES;
    if (census->results)
        return !is_full && census->waiting[LANE_BATCH] ? last_ms + census->pace_ms : 0;
    /* Without a result, a commit only keeps the reported backlog true, and can wait for quiet. */
    FOR_EACH_PARTITION (partition, owner)
        if (partition->moved && TAILQ_EMPTY(&owner->entries))
            return last_ms + PACE_MAX_MS;
    return INT64_MAX;
}

/* Notes. */

/* Returns whether a job waits for it. */
static bool note_attempts(Owner *owner, OwnerEntry *entry) {
    RunnerWord heard = entry->heard;
    if (!entry->home || heard.attempts == entry->noted_attempts || heard.stage == STAGE_FINISHED ||
        entry->said.demand != DEMAND_WANTED)
        return heard.stage == STAGE_STARTING;
    if (!entry->counted_ms)
        entry->counted_ms = owner->now_ms;
    if (heard.stage == STAGE_UNDER_WAY && owner->now_ms - entry->counted_ms < OWNER_NOTE_DELAY_MS)
        return false;
    mark_set_attempts(&entry->home->mark, entry->record.offset, heard.attempts);
    entry->home->unnoted = true;
    entry->counted_ms = 0;
    entry->noted_attempts = heard.attempts;
    entry->noted_by = owner->notes_needed = owner->notes_started + 1;
    return heard.stage == STAGE_STARTING;
}

void owner_drop(Owner *owner, OwnerEntry *entry) {
    note_attempts(owner, entry);
    evict(owner, entry);
    TAILQ_REMOVE(&owner->entries, entry, link);
}

/* Returns when to come back. */
static int64_t write_notes(Owner *owner, bool awaited) {
    OwnerRequest *request = &owner->noting;
    bool changed = false;
    FOR_EACH_PARTITION (partition, owner)
        changed |= partition->unnoted;
    if (!changed || request->pending)
        return INT64_MAX;
    int64_t due_ms = MAX(request->retry_ms, awaited ? 0 : request->started_ms + DELIVERY_TICK_MS);
    if (due_ms > owner->now_ms)
        return due_ms;
    begin(owner, request);
    FOR_EACH_PARTITION (partition, owner) {
        if (partition->unnoted)
            mark_of(request, partition);
        partition->unnoted = false;
    }
    owner->notes_started++;
    owner->ports.note(owner->ports.context, request->marks, request->mark_count);
    return INT64_MAX;
}

void owner_noted(Owner *owner, bool success) {
    OwnerRequest *request = &owner->noting;
    if (!end(owner, request, success))
        return;
    if (!success) {
        for (size_t i = 0; i < request->mark_count; i++)
            owner_partition(owner, request->marks[i].place)->unnoted = true;
        owner->notes_needed = 0; /* A worker that is stopping does not wait for Kafka to return. */
        return;
    }
    owner->notes_done = owner->notes_started;
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link)
        review(owner, entry);
}

static void count(Owner *owner, OwnerEntry *entry) {
    OwnerCensus *census = &owner->census;
    if (!entry->home)
        return;
    windows_update(&owner->windows, &entry->seat, entry->heard.stage, owner->now_ms);
    if (entry->heard.stage < STAGE_FINISHED)
        census->held_bytes += entry->bytes;
    if (entry->heard.stage == STAGE_WAITING) {
        census->waiting[entry->place.lane]++;
        census->waiting_bytes += entry->bytes;
    } else if (is_publishable(entry)) {
        census->results++;
        census->pace_ms = MIN(census->pace_ms, pace_ms(entry));
    }
    if (is_publishable(entry) || entry->said.demand == DEMAND_COMMITTING)
        census->unpublished_bytes += entry->heard.result_bytes;
}

int64_t owner_step(Owner *owner, int64_t now_ms) {
    owner->now_ms = now_ms;
    owner->census = (OwnerCensus){.pace_ms = PACE_MAX_MS};
    bool awaited = false;
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link) {
        awaited |= note_attempts(owner, entry);
        review(owner, entry);
        count(owner, entry);
    }

    if (owner->loaded && now_ms - owner->renewed_ms > RENEW_MS) {
        owner->renewed_ms = now_ms;
        FOR_EACH_PARTITION (partition, owner)
            partition->moved = partition->unnoted = true;
    }

    int64_t wake_ms = write_notes(owner, awaited);
    if (owner->doubting && wake_ms == INT64_MAX && !owner->noting.pending)
        rejoin(owner);
    if (!owner->assigned || owner->doubting || owner->commit.request.pending)
        return wake_ms;
    int64_t due_ms = MAX(owner->loaded ? commit_due_ms(owner) : 0, owner->commit.request.retry_ms);
    if (due_ms > now_ms)
        return MIN(due_ms, wake_ms);
    if (owner->loaded)
        start_commit(owner);
    else if (!owner->noting.pending) /* Or it might read older notes than it wrote. */
        start_load(owner);
    return wake_ms;
}
