#include "producer-cli/gateway/catalog/follower.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/kafka/cancellation.h"
#include "common/kafka/names.h"
#include "producer-cli/client/records/local_audit.h"

enum {
    CURRENT_MS = 8000,
    IDLE_LOOK_MS = 5000,
    PILE_RECORDS = 30000,
    PILE_BYTES = 8 * MIB,
    /* Fewer than a job ever takes, so that a start reads at least what there is room for. */
    ROW_BYTES_PER_OFFSET = 64,
};

/* In the order of reading: a manifest is quick, and most jobs that have ended need no decoding. */
enum { TRAIL_BATCHES, TRAIL_AUDIT, TRAIL_JOBS, TRAIL_INTERACTIVE, TRAILS };

typedef struct TopicTrail {
    Offsets next;
    Offsets ends; /* When it was last read, or -1. Only markers and aborted records lie between. */
} TopicTrail;

typedef struct FileTrail {
    unsigned older_files; /* How many have been read. */
    FILE *file;
    ContainerReader *reader;
    off_t parts_size;
} FileTrail;

struct Follower {
    const Settings *settings;
    Archive *archive;
    Arena arena;
    TopicTrail topics[TRAILS];
    FileTrail local;
    _Atomic int64_t due, done; /* Of this pass, in records or bytes. */

    pthread_mutex_t catalog_lock;
    Catalog catalog;

    pthread_mutex_t lock; /* For the rest. */
    pthread_cond_t changed;
    bool is_wanted;
    int64_t current_as_of_ms; /* When the last whole pass began. */
    Error failure;
};

Catalog *follower_lock(Follower *follower) {
    pthread_mutex_lock(&follower->catalog_lock);
    return &follower->catalog;
}

void follower_unlock(Follower *follower) {
    pthread_mutex_unlock(&follower->catalog_lock);
}

static void add_audit(Follower *follower, const Audit *audit) {
    catalog_add_audit(follower_lock(follower), audit);
    follower_unlock(follower);
}

static void add_part(const LocalPart *part, void *follower) {
    catalog_add_part(follower_lock(follower), part->batch, part->first_id, part->json,
                     part->time_ms);
    follower_unlock(follower);
}

static void take_manifest(Follower *follower, const rd_kafka_message_t *message) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(manifest_clear) Manifest manifest = {0};
    LocalPart part = {arena_bytes(&arena, message_key(message)).data,
                      .time_ms = rd_kafka_message_timestamp(message, NULL)};
    if (part.batch && !message_header_is(message, HEADER_TYPE, CANCELLATION_TYPE))
        manifest_add_record(&manifest, part.batch, message);
    json_object_foreach (manifest.parts, part.first_id, part.json)
        add_part(&part, follower);
}

/* A record that cannot be decoded is passed over, unless it is only its schema that is away. */
static int take_audit(Follower *follower, Wire *wire, const rd_kafka_message_t *message,
                      Error *error) {
    if (!message_header_is(message, HEADER_TYPE, "audit"))
        return 0;
    AUTO(audit_free) Audit *audit = NULL;
    int r = wire_decode_audit(wire, message_value(message), WIRE_WAIT, &audit, error);
    if (r == 0)
        add_audit(follower, audit);
    return r == -EAGAIN ? r : 0;
}

static int take_job(Follower *follower, Wire *wire, const rd_kafka_message_t *message,
                    Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    RecordNames names = record_names(message, NULL, &arena);
    bool is_settled = catalog_has_verdict(follower_lock(follower), names.batch, names.id);
    follower_unlock(follower);
    AUTO(job_free) Job *job = NULL;
    int r = is_settled ? 0 : wire_decode_job(wire, message_value(message), WIRE_WAIT, &job, error);
    if (is_settled || r < 0)
        return r == -EAGAIN ? r : 0;
    names = record_names(message, job, &arena);
    job->batch = names.batch;
    job->id = names.id;
    job->session = names.session;
    PendingJob pending = pending_job_of(job, &arena);
    pending.submitted_ms = rd_kafka_message_timestamp(message, NULL);
    catalog_add_pending(follower_lock(follower), &pending);
    follower_unlock(follower);
    return 0;
}

/* Where a partition's start is missing, no time before its first record can be vouched for. */
static void note_gap(Follower *follower, Cluster *cluster, const rd_kafka_message_t *message,
                     int64_t asked_offset) {
    int64_t low = asked_offset, high;
    if (low == 0 && message->offset > 1) /* Records have expired, or were aborted. */
        rd_kafka_query_watermark_offsets(cluster->client, cluster->topics->audit,
                                         message->partition, &low, &high, KAFKA_TIMEOUT_MS);
    if (low <= 0)
        return;
    Catalog *catalog = follower_lock(follower);
    int64_t time_ms = rd_kafka_message_timestamp(message, NULL);
    if (time_ms > catalog->since_ms)
        catalog_forget_until(catalog, time_ms);
    follower_unlock(follower);
}

static int read_topic(Follower *follower, Cluster *cluster, int kind, const char *topic,
                      Error *error) {
    const TopicTrail *trail = &follower->topics[kind];
    const rd_kafka_message_t *message;
    int r = reader_start(cluster->reader, topic, trail->next, error);
    while (r == 0 && (r = reader_scan(cluster->reader, &message, error)) > 0) {
        if ((size_t)message->partition >= trail->next.count)
            return -EAGAIN;
        int64_t *next = &trail->next.items[message->partition];
        int64_t *end = &trail->ends.items[message->partition];
        if (kind == TRAIL_AUDIT && *end < 0)
            note_gap(follower, cluster, message, *next);
        *end = MAX(*end, 0);
        if (kind == TRAIL_BATCHES)
            take_manifest(follower, message);
        r = kind == TRAIL_BATCHES ? 0
                                  : (kind == TRAIL_AUDIT ? take_audit : take_job)(
                                        follower, cluster->wire, message, error);
        if (r == 0) {
            follower->done += message->offset + 1 - *next;
            *next = message->offset + 1;
        }
    }
    return r;
}

/* Returns how many records are unread, or -1 if the topic has been made anew. */
static int64_t measure(Follower *follower, int kind, Offsets ends) {
    TopicTrail *trail = &follower->topics[kind];
    int64_t room = kind == TRAIL_BATCHES ? INT64_MAX
                                         : follower->settings->console_memory_bytes /
                                               ROW_BYTES_PER_OFFSET / (int64_t)ends.count;
    int64_t unread = 0;
    for (size_t i = 0; i < ends.count; i++) {
        if (i == trail->next.count) {
            *LIST_ADD(&follower->arena, &trail->next) = MAX(ends.items[i] - room, 0);
            *LIST_ADD(&follower->arena, &trail->ends) = -1;
        }
        if (ends.items[i] < trail->next.items[i])
            return -1;
        unread += MAX(ends.items[i] - MAX(trail->next.items[i], trail->ends.items[i]), 0);
    }
    return ends.count < trail->next.count ? -1 : unread;
}

static void start_afresh(Follower *follower) {
    memset(follower->topics, 0, sizeof follower->topics);
    arena_clear(&follower->arena);
    catalog_clear(follower_lock(follower));
    follower_unlock(follower);
}

/* Returns 1 if it has read all that there was. */
static int follow_fleet(Follower *follower, Cluster *cluster, bool is_wanted, Error *error) {
    const Topics *all = cluster->topics;
    const char *topics[TRAILS] = {all->batches, all->audit, all->jobs, all->interactive};
    AUTO(arena_clear) Arena arena = {0};
    Offsets ends[TRAILS];
    int64_t unread[TRAILS];
    for (int kind = 0; kind < TRAILS; kind++) {
        int r = topic_end_offsets(cluster->client, topics[kind], &arena, &ends[kind], error);
        if (r < 0)
            return r;
        if ((unread[kind] = measure(follower, kind, ends[kind])) < 0) {
            start_afresh(follower);
            return 0;
        }
        follower->due += unread[kind];
    }
    if (!is_wanted && follower->due < PILE_RECORDS)
        return 0;
    for (int kind = 0; kind < TRAILS; kind++) {
        int r = unread[kind] ? read_topic(follower, cluster, kind, topics[kind], error) : 0;
        if (r < 0)
            return r == -EAGAIN ? 0 : r;
        for (size_t i = 0; i < ends[kind].count; i++)
            follower->topics[kind].ends.items[i] = ends[kind].items[i];
    }
    return 1;
}

static int read_file(Follower *follower, Error *error) {
    const FileTrail *trail = &follower->local;
    for (off_t place = ftello(trail->file);;) {
        Bytes record;
        AUTO(audit_free) Audit *audit = NULL;
        int r = container_reader_next(trail->reader, &record, error);
        if (r == 0 || r == -ENODATA) /* The last block may be half written. */
            return fseeko(trail->file, place, SEEK_SET);
        if (r < 0 ||
            audit_decode(container_reader_schema(trail->reader), record, &audit, error) < 0)
            return error_wrap(error, -EBADMSG, "the audit file is damaged");
        add_audit(follower, audit);
        off_t next = ftello(trail->file);
        follower->done += next - place;
        place = next;
    }
}

static void close_file(FileTrail *trail) {
    if (trail->reader)
        container_reader_free(TAKE(trail->reader));
    if (trail->file)
        fclose(TAKE(trail->file));
}

static int follow_file(Follower *follower, const char *path, Error *error) {
    FileTrail *trail = &follower->local;
    if (!trail->file && !(trail->file = fopen(path, "rbe")))
        return error_errno(error, "%s", path);
    int r = trail->reader ? 0 : container_reader_new(trail->file, &trail->reader, error);
    if (r < 0)
        close_file(trail);
    return r < 0 ? r : read_file(follower, error);
}

static off_t size_of(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

static int follow_local(Follower *follower, bool is_wanted, Error *error) {
    FileTrail *trail = &follower->local;
    AUTO(free) char *path = local_audit_path(follower->settings);
    AUTO(free) char *parts = xasprintf("%s.batches", path);
    follower->due = size_of(path) - (trail->file ? ftello(trail->file) : 0);
    if (!is_wanted && follower->due < PILE_BYTES)
        return 0;
    off_t parts_size = size_of(parts);
    int r = parts_size == trail->parts_size
                ? 0
                : local_audit_each_part(follower->settings, add_part, follower, error);
    if (r == 0)
        trail->parts_size = parts_size;
    while (r == 0) {
        AUTO(free) char *older = xasprintf("%s.%u", path, trail->older_files + 1);
        if (access(older, F_OK) < 0)
            return (r = follow_file(follower, path, error)) < 0 ? r : 1;
        follower->due += size_of(older);
        if ((r = follow_file(follower, older, error)) == 0) {
            close_file(trail);
            trail->older_files++;
        }
    }
    return r;
}

static int make_pass(Follower *follower, bool is_wanted, Error *error) {
    follower->due = 0;
    follower->done = 0;
    History history;
    int r = archive_borrow(follower->archive, NULL, &history, error);
    if (r == 0)
        r = history.cluster ? follow_fleet(follower, history.cluster, is_wanted, error)
                            : follow_local(follower, is_wanted, error);
    archive_give_back(follower->archive, &history);
    return r;
}

/* Returns false once the time has come. */
static bool wait_until(Follower *follower, int64_t steady_ms) {
    struct timespec end = {steady_ms / 1000, steady_ms % 1000 * 1000000};
    return pthread_cond_clockwait(&follower->changed, &follower->lock, CLOCK_MONOTONIC, &end) == 0;
}

static void *follow(void *context) {
    Follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    for (int64_t look_ms = 0;; look_ms = clock_steady_ms() + IDLE_LOOK_MS) {
        while (!follower->is_wanted && wait_until(follower, look_ms)) {
        }
        bool is_wanted = follower->is_wanted;
        int64_t began_ms = clock_steady_ms();
        follower->is_wanted = false;
        pthread_mutex_unlock(&follower->lock);
        Error error;
        int r = make_pass(follower, is_wanted, &error);
        pthread_mutex_lock(&follower->lock);
        follower->failure = r < 0 ? error : (Error){0};
        if (r > 0)
            follower->current_as_of_ms = began_ms;
        pthread_cond_broadcast(&follower->changed);
    }
    return NULL;
}

int follower_start(Follower **out, const Settings *settings, Archive *archive, Error *error) {
    Follower *follower = *out = xcalloc(1, sizeof *follower);
    *follower = (Follower){settings, archive, .catalog = {(size_t)settings->console_memory_bytes}};
    pthread_mutex_init(&follower->catalog_lock, NULL);
    pthread_mutex_init(&follower->lock, NULL);
    pthread_cond_init(&follower->changed, NULL);
    pthread_t thread;
    return thread_start(&thread, "catalog", follow, follower, error);
}

int follower_catch_up(Follower *follower, int patience_ms, Error *error) {
    int64_t asked_ms = clock_steady_ms();
    pthread_mutex_lock(&follower->lock);
    follower->is_wanted = true;
    pthread_cond_broadcast(&follower->changed);
    while (follower->current_as_of_ms < asked_ms && wait_until(follower, asked_ms + patience_ms)) {
    }
    int64_t percent = 100 * follower->done / MAX(follower->due, 1);
    int r = follower->current_as_of_ms > asked_ms - CURRENT_MS ? 100 : (int)MIN(percent, 99);
    if (follower->failure.text[0])
        r = error_set(error, -EIO, "%s", follower->failure.text);
    pthread_mutex_unlock(&follower->lock);
    return r;
}
