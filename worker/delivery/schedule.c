/* The other half of the state machine: leases, attempts, cancellation, and who gets a slot. */
#include "worker/delivery/schedule.h"

#include <assert.h>

enum {
    AHEAD_MIN_TICKETS = 8,
    FALSE_STARTS_MAX = 2, /* Set-up failures that a job with network access is not charged for. */
};

size_t schedule_ahead_max(const Delivery *delivery) {
    return delivery->options.slots > AHEAD_MIN_TICKETS ? delivery->options.slots
                                                       : AHEAD_MIN_TICKETS;
}

static bool may_ask(const Delivery *delivery, const Ticket *ticket) {
    return !ticket->asking && delivery->now_ms >= ticket->retry_ms;
}

static void ask(Delivery *delivery, Ticket *ticket, Request request) {
    ticket->asking = request;
    ticket->asked_ms = delivery->now_ms;
    ticket->cancellations_seen = delivery->cancellations;
    ticket->attempts_unsent &= request != REQUEST_KEEP;
    delivery->ports->ask(delivery->context, ticket, request);
}

static void conclude(Delivery *delivery, Ticket *ticket, Ending ending) {
    ticket->state = TICKET_CONCLUDING;
    delivery->ports->conclude(delivery->context, ticket, ending);
}

void delivery_concluded(Ticket *ticket, size_t result_bytes) {
    assert(ticket->state == TICKET_CONCLUDING);
    ticket->state = TICKET_FINISHED;
    ticket->bytes = result_bytes;
}

static void prepare(Delivery *delivery, Ticket *ticket) {
    ticket->state = TICKET_LEASED;
    ticket->since_ms = delivery->now_ms;
    if (!delivery->ports->prepare(delivery->context, ticket))
        conclude(delivery, ticket, ENDING_RUN);
}

/* Takes back an attempt that has not started. */
static void withdraw(Delivery *delivery, Ticket *ticket, TicketState next) {
    if (ticket->state == TICKET_STARTING)
        ticket->attempts--;
    if (ticket->state == TICKET_LEASED || ticket->state == TICKET_STARTING)
        delivery->ports->withdraw(delivery->context, ticket);
    ticket->state = next;
}

static bool is_late(const Delivery *delivery, const Ticket *ticket) {
    return ticket->deadline_ms.set && delivery->now_ms >= ticket->deadline_ms.value;
}

static bool is_ours_to_run(const Delivery *delivery, const Ticket *ticket) {
    return ticket->home && delivery->phase == PHASE_SERVING;
}

/* Events. */

static void claim_answered(Delivery *delivery, Ticket *ticket, Answer answer) {
    if (answer.kind == ANSWER_DONE || answer.kind == ANSWER_PARKED) {
        ticket->leased = true;
        ticket->attempts = answer.attempts;
        ticket->after_death = answer.after_death;
        ticket->taken_over = answer.taken_over;
    }
    if (ticket->state == TICKET_LEAVING)
        return;
    if (answer.kind == ANSWER_BUSY) {
        ticket->state = TICKET_BLOCKED;
        ticket->retry_ms = delivery->now_ms + DELIVERY_RETRY_MS;
    } else if (answer.kind == ANSWER_PARKED) {
        conclude(delivery, ticket, ENDING_PARKED);
    } else if (answer.kind == ANSWER_REPEATED) {
        conclude(delivery, ticket, ENDING_REPEATED);
    } else if (ticket->attempts >= ticket->max_attempts) {
        conclude(delivery, ticket, ENDING_EXHAUSTED);
    } else {
        prepare(delivery, ticket);
    }
}

void delivery_answered(Delivery *delivery, Ticket *ticket, Answer answer) {
    Request request = ticket->asking;
    ticket->asking = REQUEST_NONE;
    delivery->redis_up = answer.kind != ANSWER_FAILED;
    bool parting = request == REQUEST_RELEASE || request == REQUEST_SETTLE;
    /* A worker that is stopping does not wait for Redis to come back: leases expire. */
    if (answer.kind == ANSWER_FAILED && !(parting && delivery->phase != PHASE_SERVING)) {
        ticket->retry_ms = delivery->now_ms + DELIVERY_RETRY_MS;
        ticket->attempts_unsent |= request == REQUEST_KEEP;
        ticket->cancellations_seen = 0;
        return;
    }
    ticket->cancelled |= answer.cancelled;
    if (request == REQUEST_CLAIM || request == REQUEST_KEEP)
        ticket->renewed_ms = ticket->asked_ms;
    if (request == REQUEST_CLAIM)
        claim_answered(delivery, ticket, answer);
    else if (request == REQUEST_KEEP)
        ticket->leased = answer.kind == ANSWER_DONE;
    else if (request != REQUEST_CHECK)
        ticket->leased = false;
    if (request == REQUEST_SETTLE)
        ticket->state = TICKET_LEAVING;
}

void delivery_set_redis_up(Delivery *delivery, bool up) {
    delivery->redis_up = up;
}

void delivery_recheck(Delivery *delivery) {
    delivery->cancellations++;
}

void delivery_run_ended(Delivery *delivery, Ticket *ticket, RunOutcome outcome,
                        bool program_started) {
    assert(ticket->state == TICKET_RUNNING);
    bool handed_back = outcome != OUTCOME_FINAL && ticket->stop == STOP_HAND_BACK;
    bool effects_may_last = ticket->has_network && program_started;
    ticket->stop = STOP_NONE;
    if (handed_back && !effects_may_last)
        ticket->attempts--;
    else if (outcome == OUTCOME_FAULT && ticket->has_network && !program_started)
        ticket->attempts -= ticket->false_starts++ < FALSE_STARTS_MAX;

    if (!handed_back && (outcome != OUTCOME_FAULT || ticket->attempts >= ticket->max_attempts)) {
        conclude(delivery, ticket, ENDING_RUN);
        return;
    }
    /* The next claim finds the lease ours, with this count, or someone else's. */
    delivery->ports->withdraw(delivery->context, ticket);
    ticket->state = TICKET_QUEUED;
    ticket->attempts_unsent = true;
    ticket->count_ms = 0;
    ticket->retry_ms = delivery->now_ms + (handed_back ? 0 : DELIVERY_RETRY_MS);
}

/* Each step's care of one ticket. */

static void tend_waiting(Delivery *delivery, Ticket *ticket) {
    bool prepared = ticket->state == TICKET_LEASED || ticket->state == TICKET_STARTING;
    if (!is_ours_to_run(delivery, ticket)) {
        withdraw(delivery, ticket, TICKET_LEAVING);
    } else if (!ticket->valid) {
        conclude(delivery, ticket, ENDING_INVALID);
    } else if (prepared && !ticket->leased) {
        withdraw(delivery, ticket, TICKET_QUEUED);
    } else if (prepared && (ticket->cancelled || is_late(delivery, ticket))) {
        withdraw(delivery, ticket, TICKET_CONCLUDING);
        conclude(delivery, ticket, ticket->cancelled ? ENDING_CANCELLED : ENDING_DEADLINE);
    } else if (ticket->state == TICKET_STARTING && !ticket->asking && !ticket->attempts_unsent) {
        ticket->state = TICKET_RUNNING;
        delivery->ports->start(delivery->context, ticket);
    }
}

static void tend_running(Delivery *delivery, Ticket *ticket) {
    bool useless = !ticket->home && !ticket->leased && !delivery_expects(delivery, ticket);
    if (ticket->stop || !(ticket->cancelled || useless || delivery->phase >= PHASE_HANDING_BACK))
        return;
    ticket->stop = ticket->cancelled ? STOP_CANCEL : STOP_HAND_BACK;
    delivery->ports->stop(delivery->context, ticket, ticket->stop);
}

/* Settling stores the count too. */
static bool is_count_due(const Delivery *delivery, const Ticket *ticket) {
    return ticket->attempts_unsent && delivery->now_ms >= ticket->count_ms &&
           ticket->state != TICKET_COMMITTING;
}

static Request next_request(const Delivery *delivery, const Ticket *ticket) {
    if (ticket->state == TICKET_SETTLING)
        return REQUEST_SETTLE;
    if (ticket->state == TICKET_LEAVING)
        return ticket->leased ? REQUEST_RELEASE : REQUEST_NONE;
    if (ticket->leased && ticket->state == TICKET_FINISHED && !ticket->home)
        return ticket->attempts_unsent ? REQUEST_KEEP : REQUEST_PARK;
    if (ticket->leased && (is_count_due(delivery, ticket) ||
                           delivery->now_ms - ticket->renewed_ms >= delivery->options.lease_ms / 3))
        return REQUEST_KEEP;
    if (ticket->state == TICKET_BLOCKED)
        return REQUEST_CLAIM;
    /* Most jobs are claimed soon after they are read, and the claim checks too. */
    if (ticket->state <= TICKET_RUNNING && ticket->cancellations_seen != delivery->cancellations &&
        delivery->redis_up && delivery->now_ms - ticket->received_ms >= DELIVERY_RETRY_MS)
        return REQUEST_CHECK;
    return REQUEST_NONE;
}

/* Returns false when the ticket is over. */
static bool tend(Delivery *delivery, Ticket *ticket) {
    if (ticket->state < TICKET_RUNNING)
        tend_waiting(delivery, ticket);
    else if (ticket->state == TICKET_RUNNING)
        tend_running(delivery, ticket);

    if (may_ask(delivery, ticket)) {
        Request request = next_request(delivery, ticket);
        if (request)
            ask(delivery, ticket, request);
    }
    if (ticket->asking || ticket->leased)
        return true;
    if (ticket->state == TICKET_FINISHED)
        return ticket->home || delivery_expects(delivery, ticket);
    return ticket->state != TICKET_LEAVING;
}

/* A job that kills workers would take its neighbours' attempts with it, so its last is alone. */
static bool runs_alone(const Ticket *ticket) {
    int attempt = ticket->attempts + (ticket->state < TICKET_STARTING);
    return ticket->after_death && attempt == ticket->max_attempts;
}

static void count(Delivery *delivery, const Ticket *ticket) {
    Census *census = &delivery->census;
    LaneCensus *lane = &census->lanes[ticket->place.lane];
    bool claiming = ticket->state == TICKET_QUEUED && ticket->asking == REQUEST_CLAIM;
    lane->tickets++;
    lane->claiming += claiming;
    lane->ahead += claiming || ticket->state == TICKET_LEASED || ticket->state == TICKET_CONCLUDING;
    if (ticket->state == TICKET_BLOCKED) {
        lane->blocked_bytes += ticket->bytes;
    } else if (ticket->state < TICKET_STARTING) {
        lane->waiting++;
        lane->waiting_bytes += ticket->bytes;
    } else if (ticket->state <= TICKET_RUNNING) {
        if (census->running++ == 0 || ticket->since_ms < census->oldest_start_ms)
            census->oldest_start_ms = ticket->since_ms;
    } else if (ticket->state == TICKET_FINISHED || ticket->state == TICKET_COMMITTING) {
        /* A stray must not stop the reading that would bring it home. */
        census->unpublished_bytes += ticket->home || !delivery->loaded ? ticket->bytes : 0;
    }
    /* It stays alone until its result is safe, in Kafka or parked. */
    if (ticket->state >= TICKET_STARTING && ticket->state <= TICKET_COMMITTING &&
        runs_alone(ticket))
        census->running_alone |= ticket->state <= TICKET_RUNNING || ticket->home || ticket->leased;
    if (!ticket->home && ticket->state >= TICKET_RUNNING && ticket->state <= TICKET_FINISHED)
        lane->strays += delivery_expects(delivery, ticket);
}

/* Slots. */

static void begin_attempt(Delivery *delivery, Ticket *ticket) {
    LaneCensus *lane = &delivery->census.lanes[ticket->place.lane];
    lane->ahead--;
    lane->waiting--;
    lane->waiting_bytes -= ticket->bytes;
    ticket->since_ms = delivery->now_ms;
    if (delivery->census.running++ == 0)
        delivery->census.oldest_start_ms = delivery->now_ms;
    delivery->census.running_alone = runs_alone(ticket);

    /*
     * A harmless first attempt does not wait for Redis to count it. If it kills the worker before
     * the count leaves, its lease expires, and whoever takes that over does wait.
     */
    bool count_first = ticket->has_network || ticket->attempts > 0 || ticket->taken_over ||
                       delivery->now_ms - ticket->renewed_ms > delivery->options.lease_ms / 2;
    ticket->state = count_first ? TICKET_STARTING : TICKET_RUNNING;
    ticket->attempts++;
    ticket->attempts_unsent = true;
    if (count_first) {
        if (!ticket->asking)
            ask(delivery, ticket, REQUEST_KEEP);
        return;
    }
    if (delivery->count_ms <= delivery->now_ms)
        delivery->count_ms = delivery->now_ms + DELIVERY_COUNT_DELAY_MS;
    ticket->count_ms = delivery->count_ms;
    delivery->ports->start(delivery->context, ticket);
}

/* Returns whether a later lane may have what is left. */
static bool start_lane(Delivery *delivery, Lane lane, const Ticket **waiting) {
    const Census *census = &delivery->census;
    Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link) {
        if (ticket->place.lane != lane || ticket->state != TICKET_LEASED)
            continue;
        if (census->running_alone || census->running >= delivery->options.slots)
            return false;
        /* Others may pass it only while a job that was there before it keeps it waiting anyway. */
        if (runs_alone(ticket) && census->running && census->oldest_start_ms < ticket->since_ms)
            continue;
        if (runs_alone(ticket) && census->running)
            return false;
        if (delivery->ports->admit(delivery->context, ticket, *waiting))
            begin_attempt(delivery, ticket);
        else if (!*waiting)
            *waiting = ticket;
    }
    return !census->lanes[lane].claiming;
}

static void claim_ahead(Delivery *delivery) {
    /* Leases are topped up only when half are used, so that several claims share a round trip. */
    size_t most = schedule_ahead_max(delivery), wanted[LANE_COUNT];
    for (size_t i = 0; i < LANE_COUNT; i++)
        wanted[i] = delivery->census.lanes[i].ahead <= most / 2 ? most : 0;

    Ticket *ticket;
    TAILQ_FOREACH (ticket, &delivery->tickets, link) {
        if (ticket->state != TICKET_QUEUED)
            continue;
        /* One that will not run needs no turn. It still asks, in case it has already run. */
        LaneCensus *lane = &delivery->census.lanes[ticket->place.lane];
        if (lane->ahead >= wanted[ticket->place.lane] && !ticket->cancelled &&
            !is_late(delivery, ticket))
            continue;
        if (ticket->asking == REQUEST_CLAIM)
            continue;
        lane->ahead++;
        if (may_ask(delivery, ticket)) {
            lane->claiming++;
            ask(delivery, ticket, REQUEST_CLAIM);
        }
    }
}

void schedule_step(Delivery *delivery) {
    delivery->census = (Census){0};
    for (Ticket *ticket = TAILQ_FIRST(&delivery->tickets), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (tend(delivery, ticket)) {
            count(delivery, ticket);
        } else {
            TAILQ_REMOVE(&delivery->tickets, ticket, link);
            delivery->ports->forget(delivery->context, ticket);
        }
    }
    if (delivery->census.unpublished_bytes >= DELIVERY_UNPUBLISHED_MAX_BYTES)
        return;
    /* An interactive job that was just read holds the next slot while it claims its lease. */
    claim_ahead(delivery);
    const Ticket *waiting = NULL;
    if (delivery->redis_up && start_lane(delivery, LANE_INTERACTIVE, &waiting))
        start_lane(delivery, LANE_BATCH, &waiting);
}
