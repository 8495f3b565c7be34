/* The Kafka half of the state machine: assignments, reading, and transactions. */
#include "worker/delivery/delivery.h"

#include <assert.h>
#include <sys/param.h>

#include "worker/delivery/schedule.h"

enum {
    READ_AHEAD_SPARE_TICKETS = 64, /* Beyond those with a lease. A cancellation reaches these. */
    LANE_SPARE_TICKETS = 2000,     /* Beyond those that run. Blocked and unpublished ones count. */
    BLOCKED_MAX_BYTES = 64 << 20,  /* Jobs that run elsewhere must not use up the read-ahead. */
    PACE_SHARE = 4,                /* A result may wait 1/4 of the time that its job did. */
    PACE_MAX_TICKETS = 256,        /* With so many, a transaction's own cost no longer shows. */
};

void delivery_init(Delivery *delivery, DeliveryOptions options, const DeliveryPorts *ports,
                   void *context) {
    *delivery = (Delivery){.ports = ports, .context = context, .options = options};
    TAILQ_INIT(&delivery->tickets);
}

void delivery_clear(Delivery *delivery) {
    for (Ticket *ticket = TAILQ_FIRST(&delivery->tickets), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        delivery->ports->forget(delivery->context, ticket);
    }
    free(delivery->partitions);
    free(delivery->commit.marks);
    delivery_init(delivery, delivery->options, delivery->ports, delivery->context);
}

void delivery_enter(Delivery *delivery, Phase phase) {
    if (phase > delivery->phase)
        delivery->phase = phase;
    if (phase == PHASE_CLOSING)
        delivery_revoke(delivery);
}

bool delivery_is_idle(const Delivery *delivery) {
    return TAILQ_EMPTY(&delivery->tickets);
}

void delivery_revoke(Delivery *delivery) {
    Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link)
        ticket->home = NULL;
    free(TAKE(delivery->partitions));
    delivery->partition_count = 0;
    delivery->assigned = delivery->loaded = false;
    delivery->assignment++;
}

void delivery_assign(Delivery *delivery, const Place *places, size_t count) {
    delivery_revoke(delivery);
    if (delivery->phase == PHASE_CLOSING)
        return;
    delivery->partitions = xcalloc(count + 1, sizeof *delivery->partitions);
    delivery->partition_count = count;
    for (size_t i = 0; i < count; i++)
        delivery->partitions[i].place = places[i];
    delivery->assigned = true;
    delivery->loaded = count == 0;
    delivery->kafka_retry_ms = 0;
}

Partition *delivery_partition(const Delivery *delivery, Place place) {
    for (size_t i = 0; i < delivery->partition_count; i++)
        if (place_equal(delivery->partitions[i].place, place))
            return &delivery->partitions[i];
    return NULL;
}

bool delivery_expects(const Delivery *delivery, const Ticket *ticket) {
    if (!delivery->loaded)
        return delivery->phase != PHASE_CLOSING;
    const Partition *partition = delivery_partition(delivery, ticket->place);
    return partition && !partition->ignored && ticket->offset >= partition->position &&
           !ledger_is_finished(&partition->ledger, ticket->offset);
}

/* Reading. */

bool delivery_wants(const Delivery *delivery, Lane lane) {
    const LaneCensus *census = &delivery->census.lanes[lane];
    if (!delivery->loaded)
        return false;
    if (delivery->phase != PHASE_SERVING)
        return census->strays > 0;
    size_t ahead = schedule_ahead_max(delivery);
    return census->waiting < ahead + READ_AHEAD_SPARE_TICKETS &&
           census->waiting_bytes < delivery->options.read_ahead_bytes &&
           census->blocked_bytes < BLOCKED_MAX_BYTES &&
           census->tickets < 2 * ahead + LANE_SPARE_TICKETS &&
           delivery->census.unpublished_bytes < DELIVERY_UNPUBLISHED_MAX_BYTES;
}

/* The first ticket that outlived a rebalance, in `place` at or after `offset`. */
static Ticket *find_stray(const Delivery *delivery, Place place, int64_t offset) {
    if (!delivery->census.lanes[place.lane].strays)
        return NULL;
    Ticket *ticket, *first = NULL;
    TAILQ_FOREACH (ticket, &delivery->tickets, link) {
        bool kept = ticket->state >= TICKET_RUNNING && ticket->state <= TICKET_FINISHED;
        if (kept && !ticket->home && place_equal(ticket->place, place) &&
            ticket->offset >= offset && (!first || ticket->offset < first->offset))
            first = ticket;
    }
    return first;
}

void delivery_reached(Delivery *delivery, Place place, int64_t offset) {
    Partition *partition = delivery_partition(delivery, place);
    if (!partition || partition->ignored || offset <= partition->position)
        return;
    /* Transaction markers, aborted records and expired ones leave offsets with no job. */
    if (ledger_first_unfinished(&partition->ledger, partition->position) < offset)
        partition->moved = true;
    ledger_close(&partition->ledger, partition->position, offset);
    partition->position = offset;
}

Offer delivery_offer(Delivery *delivery, Place place, int64_t offset) {
    assert(delivery->loaded);
    Partition *partition = delivery_partition(delivery, place);
    if (!partition || partition->ignored || offset < partition->position)
        return OFFER_SKIP;
    delivery_reached(delivery, place, offset);

    if (!ledger_is_finished(&partition->ledger, offset)) {
        Ticket *stray = find_stray(delivery, place, offset);
        bool serving = delivery->phase == PHASE_SERVING;
        partition->ignored = !serving && !stray;
        if (partition->ignored)
            return OFFER_SKIP;
        if (!ledger_open(&partition->ledger, offset))
            return OFFER_HOLD;
        if (stray && stray->offset == offset)
            stray->home = partition;
        else if (serving)
            return OFFER_TAKE;
    }
    partition->position = offset + 1;
    return OFFER_SKIP;
}

void delivery_accept(Delivery *delivery, Ticket *ticket) {
    ticket->home = delivery_partition(delivery, ticket->place);
    assert(ticket->home && ticket->home->position == ticket->offset);
    ticket->home->position++;
    ticket->state = TICKET_QUEUED;
    TAILQ_INSERT_TAIL(&delivery->tickets, ticket, link);

    LaneCensus *census = &delivery->census.lanes[ticket->place.lane];
    census->tickets++;
    census->waiting++;
    census->waiting_bytes += ticket->bytes;
}

int64_t delivery_next_wanted(const Delivery *delivery, Place place) {
    const Partition *partition = delivery_partition(delivery, place);
    return partition ? ledger_first_unfinished(&partition->ledger, partition->position) : -1;
}

/* Loads and commits. */

static void reset_commit(Delivery *delivery) {
    Commit *commit = &delivery->commit;
    commit->marks = xrealloc(commit->marks, delivery->partition_count, sizeof *commit->marks);
    commit->mark_count = commit->ticket_count = 0;
    delivery->kafka_busy = true;
    delivery->kafka_assignment = delivery->assignment;
}

static Mark *mark_of(Commit *commit, const Partition *partition) {
    for (size_t i = 0; i < commit->mark_count; i++)
        if (place_equal(commit->marks[i].place, partition->place))
            return &commit->marks[i];
    Mark *mark = &commit->marks[commit->mark_count++];
    mark->place = partition->place;
    mark->ledger = partition->ledger;
    return mark;
}

static void start_load(Delivery *delivery) {
    reset_commit(delivery);
    for (size_t i = 0; i < delivery->partition_count; i++)
        mark_of(&delivery->commit, &delivery->partitions[i]);
    delivery->ports->load(delivery->context, delivery->commit.marks, delivery->commit.mark_count);
}

static void mark_published(Delivery *delivery, Ticket *ticket) {
    if (ticket->home)
        ledger_close(&ticket->home->ledger, ticket->offset, ticket->offset + 1);
    ticket->state = TICKET_SETTLING;
    delivery->ports->published(delivery->context, ticket);
}

void delivery_loaded(Delivery *delivery, bool success) {
    delivery->kafka_busy = false;
    if (delivery->kafka_assignment != delivery->assignment)
        return;
    if (!success) {
        delivery->kafka_retry_ms = delivery->now_ms + DELIVERY_RETRY_MS;
        return;
    }
    const Mark *marks = delivery->commit.marks;
    for (size_t i = 0; i < delivery->partition_count; i++)
        if (delivery->partitions[i].position == 0)
            delivery->partitions[i].ledger = marks[i].ledger;
    /* After a commit whose outcome was unknown, this is how its tickets learn it. */
    Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link)
        if (ticket->state == TICKET_FINISHED && ticket->home &&
            ledger_is_finished(&marks[ticket->home - delivery->partitions].ledger, ticket->offset))
            mark_published(delivery, ticket);
    delivery->loaded = true;
}

static void start_commit(Delivery *delivery) {
    reset_commit(delivery);
    Commit *commit = &delivery->commit;
    size_t bytes = 0;
    Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link) {
        if (ticket->state != TICKET_FINISHED || !ticket->home)
            continue;
        /* The offset goes along even when it has not changed, because sending it is the fence. */
        ledger_close(&mark_of(commit, ticket->home)->ledger, ticket->offset, ticket->offset + 1);
        ticket->state = TICKET_COMMITTING;
        commit->tickets[commit->ticket_count++] = ticket;
        bytes += ticket->bytes;
        if (commit->ticket_count == DELIVERY_COMMIT_MAX_TICKETS ||
            bytes >= DELIVERY_COMMIT_MAX_BYTES)
            break;
    }
    for (size_t i = 0; i < delivery->partition_count; i++) {
        if (delivery->partitions[i].moved)
            mark_of(commit, &delivery->partitions[i]);
        delivery->partitions[i].moved = false;
    }
    delivery->commit_started_ms = delivery->now_ms;
    delivery->ports->commit(delivery->context, commit);
}

void delivery_committed(Delivery *delivery, CommitOutcome outcome) {
    const Commit *commit = &delivery->commit;
    delivery->kafka_busy = false;
    for (size_t i = 0; i < commit->ticket_count; i++) {
        if (outcome == COMMIT_DONE)
            mark_published(delivery, commit->tickets[i]);
        else
            commit->tickets[i]->state = TICKET_FINISHED;
    }
    if (outcome == COMMIT_DONE || delivery->kafka_assignment != delivery->assignment)
        return;
    for (size_t i = 0; i < commit->mark_count; i++)
        delivery_partition(delivery, commit->marks[i].place)->moved = true;
    delivery->kafka_retry_ms = delivery->now_ms + DELIVERY_RETRY_MS;
    if (outcome == COMMIT_UNKNOWN)
        delivery->loaded = false;
}

/* A job that queued for long will not miss a moment more, unless a crash would be its end. */
static int64_t pace_ms(const Ticket *ticket) {
    if (ticket->place.lane == LANE_INTERACTIVE)
        return 0;
    int64_t share_ms = (ticket->since_ms - ticket->received_ms) / PACE_SHARE;
    if (share_ms < DELIVERY_PACE_MS || ticket->cancelled || ticket->has_network ||
        ticket->attempts >= ticket->max_attempts)
        return DELIVERY_PACE_MS;
    return MIN(share_ms, DELIVERY_PACE_MAX_MS);
}

/* When the next transaction should start, or INT64_MAX if there is nothing to commit. */
static int64_t commit_due_ms(const Delivery *delivery) {
    size_t results = 0;
    int64_t shortest_ms = DELIVERY_PACE_MAX_MS;
    const Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link) {
        if (ticket->state == TICKET_FINISHED && ticket->home) {
            results++;
            shortest_ms = MIN(shortest_ms, pace_ms(ticket));
        }
    }
    bool is_full = results >= PACE_MAX_TICKETS ||
                   delivery->census.unpublished_bytes >= DELIVERY_COMMIT_MAX_BYTES;
    if (results && !is_full && delivery->census.lanes[LANE_BATCH].waiting)
        return delivery->commit_started_ms + shortest_ms;
    if (results)
        return 0;
    /* Without a result, a commit only keeps the reported backlog true, and can wait for quiet. */
    for (size_t i = 0; i < delivery->partition_count; i++)
        if (delivery->partitions[i].moved && delivery_is_idle(delivery))
            return delivery->commit_started_ms + 10 * (int64_t)DELIVERY_TICK_MS;
    return INT64_MAX;
}

int64_t delivery_step(Delivery *delivery, int64_t now_ms) {
    delivery->now_ms = now_ms;
    schedule_step(delivery);

    int64_t wake_ms = delivery_is_idle(delivery) ? INT64_MAX : now_ms + DELIVERY_TICK_MS;
    if (delivery->count_ms > now_ms)
        wake_ms = delivery->count_ms;
    if (delivery->assigned && !delivery->kafka_busy) {
        int64_t due_ms = delivery->loaded ? commit_due_ms(delivery) : 0;
        if (due_ms < delivery->kafka_retry_ms)
            due_ms = delivery->kafka_retry_ms;
        if (due_ms > now_ms)
            wake_ms = due_ms < wake_ms ? due_ms : wake_ms;
        else if (delivery->loaded)
            start_commit(delivery);
        else
            start_load(delivery);
    }
    return wake_ms == INT64_MAX ? -1 : wake_ms - now_ms;
}
