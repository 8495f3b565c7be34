#include "worker/fleet/kafka/reread.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/kafka/notebook.h"
#include "common/kafka/reader.h"

enum {
    STRETCH_BYTES = 64 << 10,
    FETCH_MAX_MS = 100, /* A flow with few records among many must let the others have a turn. */
    SILENCE_MS = 1000,
    SHOW_MAX_RECORDS = 256, /* Of one span, in one turn of the loop. */
};

/* All of a flow's records in [from, until) of a partition. */
typedef struct Stretch {
    TAILQ_ENTRY(Stretch) link;
    Place place;
    Flow flow;
    int64_t from;
    int64_t until;
    Arena arena;
    LIST(JobLetter) letters;
    size_t shown;
    int64_t received_ms;
} Stretch;

struct Rereader {
    RereaderParts parts;
    Pool *pool;
    unsigned assignment;
    TAILQ_HEAD(, Stretch) stretches; /* The oldest first. */
    size_t bytes;
    bool moved;
    struct event *retry;

    /* The thread's, while `fetching` is set. */
    Stretch *fetching;
    unsigned fetching_for; /* The assignment. */
    int64_t span_end;
    Reader *reader;
    int failure;
    Error error;
};

/* On the pool's thread. */

/* At the log's end with the span unfinished: its records have expired, or the log has changed. */
static int skip_expired(Rereader *rereader, const char *topic) {
    Stretch *stretch = rereader->fetching;
    int64_t low = 0, high = 0;
    rd_kafka_query_watermark_offsets(reader_client(rereader->reader), topic,
                                     stretch->place.partition, &low, &high, KAFKA_TIMEOUT_MS);
    stretch->until = MAX(stretch->until, low);
    return 0;
}

static int collect(Rereader *rereader, const char *topic) {
    Stretch *stretch = rereader->fetching;
    int64_t deadline_ms = INT64_MAX;
    while (stretch->until < rereader->span_end && stretch->arena.size < STRETCH_BYTES &&
           clock_steady_ms() < deadline_ms) {
        const rd_kafka_message_t *message = NULL;
        int r = reader_next(rereader->reader, SILENCE_MS, &message, &rereader->error);
        if (r <= 0)
            return r == 0 && reader_caught_up(rereader->reader) ? skip_expired(rereader, topic) : r;
        deadline_ms = MIN(deadline_ms, clock_steady_ms() + FETCH_MAX_MS);
        if (message->offset < stretch->until)
            continue;
        stretch->until = message->offset + 1;
        JobLetter letter = letter_of(message);
        letter.topic = topic;
        if (letter.offset < rereader->span_end &&
            flow_covers(stretch->flow, flow_of(letter.tenant, letter.batch))) {
            letter = letter_copy(&letter, &stretch->arena);
            *LIST_ADD(&stretch->arena, &stretch->letters) = letter;
        }
    }
    return 0;
}

static void fetch(void *context) {
    /* Whatever is fetched beyond the stretch is thrown away. */
    static const Pair sparing[] = {
        {"fetch.wait.max.ms", "5"},
        {"max.partition.fetch.bytes", "8192"}, /* Compressed. A larger batch still comes whole. */
        {"queued.max.messages.kbytes", "4096"},
        {"fetch.queue.backoff.ms", "5"},
        {0},
    };
    Rereader *rereader = context;
    Stretch *stretch = rereader->fetching;
    const char *topic = topics_lane(rereader->parts.topics, stretch->place.lane);
    int r = rereader->reader ? 0
                             : reader_new_with(rereader->parts.settings, sparing, &rereader->reader,
                                               &rereader->error);
    if (r >= 0)
        r = reader_start_partition(rereader->reader, topic, stretch->place.partition, stretch->from,
                                   &rereader->error);
    rereader->failure = r < 0 ? r : collect(rereader, topic);
    stretch->until = MIN(stretch->until, rereader->span_end);
    if (rereader->failure < 0)
        reader_free(TAKE(rereader->reader));
    else
        reader_stop(rereader->reader);
}

/* On the loop's thread. */

static void stretch_free(Stretch *stretch) {
    arena_clear(&stretch->arena);
    free(stretch);
}

static void discard(Rereader *rereader, Stretch *stretch) {
    TAILQ_REMOVE(&rereader->stretches, stretch, link);
    rereader->bytes -= stretch->arena.size;
    stretch_free(stretch);
}

static void discard_beyond(Rereader *rereader, size_t bytes) {
    for (Stretch *stretch = TAILQ_FIRST(&rereader->stretches), *next;
         stretch && rereader->bytes >= bytes; stretch = next) {
        next = TAILQ_NEXT(stretch, link);
        discard(rereader, stretch);
    }
}

static void on_fetched(void *context) {
    Rereader *rereader = context;
    Stretch *stretch = TAKE(rereader->fetching);
    hub_wake(rereader->parts.hub);
    if (rereader->failure < 0)
        log_debug("%s; trying again", rereader->error.text);
    if (stretch->until == stretch->from) {
        struct timeval pause = timeval_of_ms(DELIVERY_RETRY_MS);
        evtimer_add(rereader->retry, &pause);
    }
    if (stretch->until == stretch->from || rereader->fetching_for != rereader->assignment) {
        stretch_free(stretch);
        return;
    }
    discard_beyond(rereader, (size_t)rereader->parts.settings->read_ahead_bytes / LANE_COUNT);
    stretch->received_ms = clock_steady_ms();
    rereader->bytes += stretch->arena.size;
    TAILQ_INSERT_TAIL(&rereader->stretches, stretch, link);
}

static void start_fetch(Rereader *rereader, Place place, Span span) {
    if (rereader->fetching || evtimer_pending(rereader->retry, NULL))
        return;
    rereader->fetching = xcalloc(1, sizeof(Stretch));
    *rereader->fetching =
        (Stretch){.place = place, .flow = span.flow, .from = span.from, .until = span.from};
    rereader->fetching_for = rereader->assignment;
    rereader->span_end = span.to;
    pool_submit(rereader->pool, fetch, on_fetched, rereader);
}

static Stretch *find(const Rereader *rereader, Place place, Flow flow) {
    Stretch *stretch;
    TAILQ_FOREACH (stretch, &rereader->stretches, link)
        if (place_equal(stretch->place, place) && flow_equal(stretch->flow, flow))
            break;
    return stretch;
}

static void visit(void *context, Place place, Span span, bool has_room) {
    Rereader *rereader = context;
    const RereaderParts *parts = &rereader->parts;
    Stretch *stretch = find(rereader, place, span.flow);
    if (!stretch) {
        if (has_room)
            start_fetch(rereader, place, span);
        return;
    }
    for (int count = 0; stretch->shown < stretch->letters.count; count++, stretch->shown++) {
        const JobLetter *letter = &stretch->letters.items[stretch->shown];
        if (count == SHOW_MAX_RECORDS ||
            !parts->show(parts->context, place, &span.flow, letter, stretch->received_ms))
            return;
        rereader->moved = true;
    }
    owner_reached(parts->owner, place, &span.flow, stretch->until);
    discard(rereader, stretch);
    rereader->moved = true;
}

bool rereader_read(Rereader *rereader) {
    Owner *owner = rereader->parts.owner;
    if (rereader->assignment != owner->assignment)
        discard_beyond(rereader, 0);
    rereader->assignment = owner->assignment;
    rereader->moved = false;
    owner_each_span(owner, visit, rereader);
    return rereader->moved;
}

static void on_retry(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    hub_wake(context);
}

Rereader *rereader_new(RereaderParts parts) {
    Rereader *rereader = xcalloc(1, sizeof *rereader);
    rereader->parts = parts;
    rereader->pool = pool_new(parts.hub->loop, (PoolOptions){"reread", 1});
    rereader->retry = evtimer_new(parts.hub->loop, on_retry, parts.hub);
    TAILQ_INIT(&rereader->stretches);
    return rereader;
}

void rereader_free(Rereader *rereader) {
    pool_free(rereader->pool);
    discard_beyond(rereader, 0);
    if (rereader->fetching)
        stretch_free(rereader->fetching);
    reader_free(rereader->reader);
    event_free(rereader->retry);
    free(rereader);
}
