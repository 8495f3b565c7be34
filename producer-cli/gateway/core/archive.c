#include "producer-cli/gateway/core/archive.h"

#include <pthread.h>

#include "common/base/text.h"
#include "common/redis/board.h"
#include "producer-cli/gateway/core/local_index.h"

enum { IDLE_CLUSTERS_MAX = 8 };

struct Archive {
    const Settings *settings;
    LocalIndex *index; /* NULL for a fleet. */
    pthread_mutex_t lock;
    Cluster *idle[IDLE_CLUSTERS_MAX];
    size_t idle_count;
};

Archive *archive_new(const Settings *settings, bool local) {
    Archive *archive = xcalloc(1, sizeof *archive);
    *archive = (Archive){settings, local ? local_index_new(settings) : NULL};
    pthread_mutex_init(&archive->lock, NULL);
    return archive;
}

int archive_borrow(Archive *archive, const char *batch, History *history, Error *error) {
    *history = (History){.settings = archive->settings, .batch = batch};
    if (archive->index)
        return 0;
    pthread_mutex_lock(&archive->lock);
    if (archive->idle_count)
        history->cluster = archive->idle[--archive->idle_count];
    pthread_mutex_unlock(&archive->lock);
    /* A missing topic is the platform's fault, and no sign that a job or a batch is unknown. */
    return history->cluster ||
                   cluster_open_for_scans(&history->cluster, archive->settings, error) == 0
               ? 0
               : -EIO;
}

void archive_give_back(Archive *archive, History *history) {
    if (history->cluster)
        reader_stop(history->cluster->reader);
    pthread_mutex_lock(&archive->lock);
    if (history->cluster && archive->idle_count < IDLE_CLUSTERS_MAX)
        archive->idle[archive->idle_count++] = TAKE(history->cluster);
    pthread_mutex_unlock(&archive->lock);
    history_close(history);
}

static const char *sent_key(const History *history, const char *id, Arena *arena) {
    return board_job_key(arena, history->settings->topic_prefix, "sent", history->batch, id);
}

/* Whether a gateway has lately sent the job, after the run that `audit`, if any, tells of. */
static bool was_sent_since(History *history, const char *id, const Audit *audit) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(freeReplyObject) redisReply *reply = NULL;
    int64_t sent_ms;
    return !(audit && status_is_verdict(audit->result->run.status)) &&
           redis_command(history->cluster->redis, &reply, &(Error){0}, "GET %s",
                         sent_key(history, id, &arena)) == 0 &&
           reply->type == REDIS_REPLY_STRING && integer_parse(reply->str, &sent_ms, NULL) == 0 &&
           (!audit || audit->submitted_ms.value < sent_ms);
}

static int is_in_topic(History *history, const char *topic, const char *id, Error *error) {
    Reader *reader = history->cluster->reader;
    int r = manifest_start_reader(&history->manifest, reader, topic, error);
    const rd_kafka_message_t *message;
    while (r >= 0 && (r = reader_scan(reader, &message, error)) > 0)
        if (bytes_equal(message_key(message), bytes_of(id)) &&
            message_header_is(message, HEADER_BATCH, history->batch))
            break;
    return r;
}

static int search_fleet(History *history, const char *id, Audit **out, Error *error) {
    const Topics *topics = history->cluster->topics;
    int r = history_search(history, id, out, error);
    if (r < 0 || *out)
        return r < 0 ? r : JOB_ENDED;
    if ((r = is_in_topic(history, topics->interactive, id, error)) == 0)
        r = is_in_topic(history, topics->jobs, id, error);
    if (r <= 0)
        return r;
    AUTO(arena_clear) Arena arena = {0};
    redis_command(history->cluster->redis, NULL, &(Error){0}, "SET %s 0 PX %d",
                  sent_key(history, id, &arena), ARCHIVE_SENT_MEMORY_MS);
    return JOB_PENDING;
}

static int look_up_in_fleet(History *history, const char *id, Audit **out) {
    AUTO(audit_free) Audit *audit = history_look_up(history, id);
    if (audit && text_equal(audit->result->run.reason, "id_conflict"))
        return JOB_UNKNOWN;
    if (was_sent_since(history, id, audit))
        return JOB_PENDING;
    *out = TAKE(audit);
    return *out ? JOB_ENDED : JOB_UNKNOWN;
}

int archive_find(Archive *archive, const char *batch, const char *id, bool scan, Audit **out,
                 Error *error) {
    *out = NULL;
    if (archive->index) {
        int r = local_index_find(archive->index, batch, id, out, error);
        return r < 0 ? r : *out ? JOB_ENDED : JOB_UNKNOWN;
    }
    History history;
    int r = archive_borrow(archive, batch, &history, error);
    if (r == 0)
        r = scan ? search_fleet(&history, id, out, error) : look_up_in_fleet(&history, id, out);
    archive_give_back(archive, &history);
    return r;
}
