#include "worker/delivery/owner.h"

#include <assert.h>
#include <sys/param.h>

enum {
    READ_AHEAD_SPARE_JOBS = 64,   /* Beyond those with a lease. A cancellation reaches these. */
    LANE_SPARE_ENTRIES = 2000,    /* Beyond those that run. Blocked and unpublished ones count. */
    BLOCKED_MAX_BYTES = 64 << 20, /* Jobs that run elsewhere must not use up the read-ahead. */
    COMMIT_MAX_BYTES = 16 << 20,
    /* With jobs still waiting, transactions start this far apart, so that each carries more. */
    PACE_MIN_MS = 200,
    PACE_MAX_MS = 1000,
    PACE_SHARE = 4,         /* A result may wait 1/4 of the time that its job did. */
    PACE_MAX_ENTRIES = 256, /* With so many, a transaction's own cost no longer shows. */
    RENEW_MS = 3600000,     /* Some brokers expire whatever has not been committed for a while. */
};

#define FOR_EACH_PARTITION(partition, owner)                                                       \
    for (OwnedPartition *partition = (owner)->partitions; /* NOLINT(bugprone-macro-parentheses) */ \
         (partition) && (partition) < (owner)->partitions + (owner)->partition_count;              \
         (partition)++)

void owner_init(Owner *owner, OwnerOptions options, OwnerPorts ports) {
    *owner = (Owner){.options = options, .ports = ports};
    TAILQ_INIT(&owner->entries);
}

void owner_clear(Owner *owner) {
    free(owner->partitions);
    free(owner->commit.request.marks);
    free(owner->noting.marks);
    owner_init(owner, owner->options, owner->ports);
}

bool owner_is_idle(const Owner *owner) {
    return TAILQ_EMPTY(&owner->entries) && owner->notes_done >= owner->notes_needed;
}

static bool place_equal(Place a, Place b) {
    return a.lane == b.lane && a.partition == b.partition;
}

OwnedPartition *owner_partition(const Owner *owner, Place place) {
    FOR_EACH_PARTITION (partition, owner)
        if (place_equal(partition->mark.place, place))
            return partition;
    return NULL;
}

/* Words to the runner. */

static bool may_be_read_again(const Owner *owner, const OwnerEntry *entry) {
    if (!owner->loaded)
        return owner->phase != PHASE_CLOSING;
    const OwnedPartition *partition = owner_partition(owner, entry->place);
    return partition && !partition->ignored && !partition->reached_end &&
           entry->record.offset >= partition->position &&
           !ledger_is_finished(&partition->mark.ledger, entry->record.offset);
}

static void say(Owner *owner, OwnerEntry *entry, Demand demand) {
    OwnerWord word = {demand, entry->noted_by <= owner->notes_done ? entry->noted_attempts : -1};
    if (word.demand == entry->said.demand && word.noted_attempts == entry->said.noted_attempts)
        return;
    entry->said = word;
    owner->options.tell(entry);
}

static Demand demand_by_home(const Owner *owner, const OwnerEntry *entry) {
    if (entry->home)
        return DEMAND_WANTED;
    return may_be_read_again(owner, entry) ? DEMAND_IN_DOUBT : DEMAND_UNWANTED;
}

static void review(Owner *owner, OwnerEntry *entry) {
    if (entry->said.demand != DEMAND_COMMITTING && entry->said.demand != DEMAND_PUBLISHED)
        say(owner, entry, demand_by_home(owner, entry));
}

static bool is_stray(const OwnerEntry *entry) {
    return entry->said.demand == DEMAND_IN_DOUBT &&
           (entry->heard.stage == STAGE_UNDER_WAY || entry->heard.stage == STAGE_FINISHED);
}

static bool is_publishable(const OwnerEntry *entry) {
    return entry->said.demand == DEMAND_WANTED && entry->heard.stage == STAGE_FINISHED;
}

/* Assignments. */

void owner_revoke(Owner *owner) {
    free(TAKE(owner->partitions));
    owner->partition_count = owner->notes_needed = 0;
    owner->assigned = owner->loaded = owner->doubting = false;
    owner->assignment++;
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link) {
        entry->home = NULL;
        review(owner, entry);
    }
}

void owner_assign(Owner *owner, const Place *places, size_t count) {
    owner_revoke(owner);
    if (owner->phase == PHASE_CLOSING)
        return;
    owner->partitions = xcalloc(count + 1, sizeof *owner->partitions);
    owner->partition_count = count;
    for (size_t i = 0; i < count; i++)
        owner->partitions[i].mark.place = places[i];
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

/* Reading. */

bool owner_wants(const Owner *owner, Lane lane) {
    const OwnerCensus *census = &owner->lanes[lane];
    if (!owner->loaded || owner->doubting)
        return false;
    if (owner->phase != PHASE_SERVING)
        return census->strays > 0;
    size_t ahead = owner->options.ahead_jobs;
    return census->waiting < ahead + READ_AHEAD_SPARE_JOBS &&
           census->waiting_bytes < owner->options.read_ahead_bytes &&
           census->blocked_bytes < BLOCKED_MAX_BYTES &&
           census->entries < 2 * ahead + LANE_SPARE_ENTRIES &&
           owner->unpublished_bytes < DELIVERY_UNPUBLISHED_MAX_BYTES;
}

/* The first entry that outlived a rebalance, in `place` at or after `offset`. */
static OwnerEntry *find_stray(const Owner *owner, Place place, int64_t offset) {
    if (!owner->lanes[place.lane].strays)
        return NULL;
    OwnerEntry *entry, *first = NULL;
    TAILQ_FOREACH (entry, &owner->entries, link)
        if (is_stray(entry) && place_equal(entry->place, place) && entry->record.offset >= offset &&
            (!first || entry->record.offset < first->record.offset))
            first = entry;
    return first;
}

static void advance(Owner *owner, OwnedPartition *partition, int64_t offset) {
    if (!partition || partition->ignored || owner->doubting || offset == partition->position)
        return;
    if (offset < partition->position) { /* A reader goes back only if the log has shrunk. */
        if (partition->latest.newest_ms > 0)
            partition->mark.notes.witness = partition->latest;
        owner_doubt(owner);
        return;
    }
    /* Transaction markers, aborted records and expired ones leave offsets with no job. */
    if (ledger_first_unfinished(&partition->mark.ledger, partition->position) < offset)
        partition->moved = true;
    ledger_close(&partition->mark.ledger, partition->position, offset);
    partition->position = offset;
}

void owner_reached(Owner *owner, Place place, int64_t offset) {
    OwnedPartition *partition = owner_partition(owner, place);
    advance(owner, partition, offset);
    if (partition)
        partition->reached_end = true;
}

static void pass(OwnedPartition *partition, Sighting record) {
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

static void house(OwnerEntry *entry, OwnedPartition *partition) {
    entry->home = partition;
    entry->noted_attempts = mark_attempts(&partition->mark, entry->record.offset);
    entry->noted_by = 0;
}

Offer owner_offer(Owner *owner, Place place, Sighting record) {
    assert(owner->loaded);
    OwnedPartition *partition = owner_partition(owner, place);
    advance(owner, partition, record.offset);
    if (!partition || partition->ignored || owner->doubting)
        return OFFER_SKIP;

    if (!ledger_is_finished(&partition->mark.ledger, record.offset)) {
        OwnerEntry *stray = find_stray(owner, place, record.offset);
        bool serving = owner->phase == PHASE_SERVING;
        partition->ignored = !serving && !stray;
        if (partition->ignored)
            return OFFER_SKIP;
        if (!ledger_open(&partition->mark.ledger, record.offset))
            return OFFER_HOLD;
        /* In a log that was replaced, the same offset holds another job. */
        if (stray && stray->record.offset == record.offset &&
            stray->record.timestamp_ms == record.timestamp_ms) {
            house(stray, partition);
            review(owner, stray);
        } else if (serving) {
            return OFFER_TAKE;
        }
    }
    pass(partition, record);
    return OFFER_SKIP;
}

static void count(Owner *owner, const OwnerEntry *entry) {
    OwnerCensus *census = &owner->lanes[entry->place.lane];
    Demand demand = entry->said.demand;
    census->entries++;
    census->strays += is_stray(entry);
    if (entry->heard.stage == STAGE_BLOCKED) {
        census->blocked_bytes += entry->bytes;
    } else if (entry->heard.stage == STAGE_WAITING) {
        census->waiting++;
        census->waiting_bytes += entry->bytes;
    } else if (is_publishable(entry) || demand == DEMAND_COMMITTING) {
        /* Not a stray's, which must not stop the reading that would bring it home. */
        owner->unpublished_bytes += entry->heard.result_bytes;
    }
}

void owner_accept(Owner *owner, OwnerEntry *entry) {
    house(entry, owner_partition(owner, entry->place));
    assert(entry->home->position == entry->record.offset);
    pass(entry->home, entry->record);
    entry->said = (OwnerWord){DEMAND_WANTED, entry->noted_attempts};
    entry->heard = (RunnerWord){STAGE_WAITING, entry->noted_attempts};
    TAILQ_INSERT_TAIL(&owner->entries, entry, link);
    count(owner, entry);
}

int64_t owner_next_wanted(const Owner *owner, Place place) {
    const OwnedPartition *partition = owner_partition(owner, place);
    return partition ? ledger_first_unfinished(&partition->mark.ledger, partition->position) : -1;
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
    say(owner, entry, DEMAND_PUBLISHED);
    owner->ports.published(owner->ports.context, entry);
}

void owner_loaded(Owner *owner, LoadOutcome outcome) {
    if (outcome == LOAD_REPLACED) /* The reader has started from the old ledger's offset. */
        rejoin(owner);
    if (!end(owner, &owner->commit.request, outcome != LOAD_FAILED) || outcome == LOAD_FAILED)
        return;
    const Mark *marks = owner->commit.request.marks;
    for (size_t i = 0; i < owner->partition_count; i++)
        if (owner->partitions[i].position == 0)
            owner->partitions[i].mark = marks[i];
    /* After a commit whose outcome was unknown, this is how its entries learn it. */
    OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link)
        if (is_publishable(entry) &&
            ledger_is_finished(&marks[entry->home - owner->partitions].ledger,
                               entry->record.offset))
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
            say(owner, commit->entries[i], demand_by_home(owner, commit->entries[i]));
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
    size_t results = 0;
    int64_t shortest_ms = PACE_MAX_MS, last_ms = owner->commit.request.started_ms;
    const OwnerEntry *entry;
    TAILQ_FOREACH (entry, &owner->entries, link) {
        if (is_publishable(entry)) {
            results++;
            shortest_ms = MIN(shortest_ms, pace_ms(entry));
        }
    }
    bool is_full = results >= PACE_MAX_ENTRIES || owner->unpublished_bytes >= COMMIT_MAX_BYTES;
    if (results)
        return !is_full && owner->lanes[LANE_BATCH].waiting ? last_ms + shortest_ms : 0;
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

int64_t owner_step(Owner *owner, int64_t now_ms) {
    owner->now_ms = now_ms;
    owner->unpublished_bytes = 0;
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        owner->lanes[lane] = (OwnerCensus){0};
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
