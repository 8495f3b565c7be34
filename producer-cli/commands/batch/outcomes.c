#include "producer-cli/commands/batch/outcomes.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/kafka/names.h"
#include "producer-cli/client/cluster/watch.h"
#include "producer-cli/commands/output/print.h"

enum {
    WAIT_MS = 100,
    SENDER_GONE_MS = 5000, /* An unfinished batch that grows no more for this long has been left. */
};

static uint64_t mark_of(Source source) {
    char text[TOPIC_NAME_MAX + 64];
    snprintf(text, sizeof text, "%s:%lld:%lld", source.topic ? source.topic : "",
             (long long)source.partition, (long long)source.offset);
    return id_mark_of(text);
}

/* Sets *id if the record is a job of the batch. Other producers may set no header, and any key. */
static int job_id_in(History *history, const rd_kafka_message_t *message, Arena *arena,
                     const char **id, Error *error) {
    Bytes value = message_value(message);
    if (!message_header_is(message, HEADER_BATCH, history->batch) &&
        !(value.data && memmem(value.data, value.size, history->batch, strlen(history->batch))))
        return 0;
    AUTO(job_free) Job *job = NULL;
    if (wire_decode_job(history->cluster->wire, value, WIRE_WAIT, &job, error) == -EAGAIN)
        return -EAGAIN;
    RecordNames names = record_names(message, job, arena);
    if (text_equal(names.batch, history->batch))
        *id = names.id;
    return 0;
}

static int survey_topic(Outcomes *outcomes, Reader *reader, const char *topic, Error *error) {
    int r = manifest_start_reader(&outcomes->history->manifest, reader, topic, error);
    const rd_kafka_message_t *message;
    while (r == 0 && (r = reader_scan(reader, &message, error)) > 0) {
        AUTO(arena_clear) Arena arena = {0};
        const char *id = NULL;
        if ((r = job_id_in(outcomes->history, message, &arena, &id, error)) < 0)
            break;
        bool added = false;
        if (id)
            id_table_add(&outcomes->ids, id, &added)->mark =
                mark_of((Source){topic, message->partition, message->offset});
        r = added ? spool_add(&outcomes->names, (Bytes){id, strlen(id) + 1}, error) : 0;
    }
    return r;
}

/* Learns which jobs have been sent. */
static int survey(Outcomes *outcomes, Reader *reader, Error *error) {
    const Topics *topics = outcomes->history->cluster->topics;
    int r = survey_topic(outcomes, reader, topics->jobs, error);
    return r < 0 ? r : survey_topic(outcomes, reader, topics->interactive, error);
}

static int emit(Outcomes *outcomes, Result *result, Error *error) {
    tally_add(&outcomes->progress.tally, result->run.status);
    return outcomes->visit ? outcomes->visit(result, outcomes->context, error) : 0;
}

static int take_result(Result *result, void *context, Error *error) {
    Outcomes *outcomes = context;
    if (!result->id)
        return emit(outcomes, result, error);
    IdEntry *entry = id_table_add(&outcomes->ids, result->id, NULL);
    bool is_verdict = status_is_verdict(result->run.status);
    bool is_of_last_record = !entry->mark || entry->mark == mark_of(result->source);
    if (entry->state == ID_SETTLED || !(is_verdict || is_of_last_record))
        return 0;
    outcomes->answered += entry->state == ID_NEW;
    entry->state = is_verdict ? ID_SETTLED : ID_ANSWERED;
    if (is_verdict)
        return emit(outcomes, result, error);
    entry->place = outcomes->held.size + 1;
    return spool_add_result(&outcomes->held, result, error);
}

static int release_held(Outcomes *outcomes, Error *error) {
    for (uint64_t place = 0; place < outcomes->held.size;) {
        uint64_t own_place = place + 1;
        AUTO(result_free) Result *result = NULL;
        int r = spool_read_result(&outcomes->held, &place, &result, error);
        if (r < 0)
            return r;
        const IdEntry *entry = id_table_find(&outcomes->ids, result->id);
        if (entry->state == ID_ANSWERED && entry->place == own_place &&
            (r = emit(outcomes, result, error)) < 0)
            return r;
    }
    return 0;
}

/* Returns 1 if more of the batch has been sent since the last survey. */
static int survey_again(Outcomes *outcomes, Error *error) {
    size_t known = outcomes->ids.count;
    AUTO(reader_free) Reader *reader = NULL;
    int r = reader_new(outcomes->history->settings, &reader, error);
    if (r < 0 || (r = survey(outcomes, reader, error)) < 0)
        return r;
    return outcomes->ids.count > known;
}

static int wait_for_rest(Outcomes *outcomes, Error *error) {
    Watch watch = {0};
    int64_t news_ms = clock_steady_ms();
    outcomes->progress.done_at_start = outcomes->progress.tally.done;
    while (outcomes_missing(outcomes) || outcomes_unsent(outcomes)) {
        size_t answered = outcomes->answered;
        int r = print_flush(error);
        if (r < 0 ||
            (r = history_follow(outcomes->history, WAIT_MS, take_result, outcomes, error)) < 0)
            return r;
        if (outcomes->answered > answered) {
            watch_reset(&watch);
            news_ms = clock_steady_ms();
        } else if (outcomes_missing(outcomes)) {
            watch_check(&watch, outcomes->history->cluster);
        } else if (clock_steady_ms() - news_ms > SENDER_GONE_MS &&
                   (r = survey_again(outcomes, error)) <= 0) {
            return r;
        }
        outcomes->progress.total = outcomes->ids.count + outcomes_unsent(outcomes);
        progress_draw(&outcomes->progress);
    }
    return 0;
}

int outcomes_read(Outcomes *outcomes, Error *error) {
    History *history = outcomes->history;
    progress_start(&outcomes->progress, 0);
    int r = history->cluster ? survey(outcomes, history->cluster->reader, error) : 0;
    if (r < 0 || (r = history_each_result(history, take_result, outcomes, error)) < 0)
        return r;
    if (!outcomes->ids.count && !outcomes->progress.tally.done && !history->manifest.count)
        return error_set(error, -ENOENT, "there is no batch named '%s'%s", history->batch,
                         history->cluster ? "; one that ran on this machine needs --local"
                                          : " in the local audit file");
    if (outcomes->wait && (r = wait_for_rest(outcomes, error)) < 0)
        return r;
    r = release_held(outcomes, error);
    outcomes->progress.done_at_start = 0;
    outcomes->progress.total =
        outcomes->progress.tally.done + outcomes_missing(outcomes) + outcomes_unsent(outcomes);
    return r;
}

size_t outcomes_missing(const Outcomes *outcomes) {
    return outcomes->ids.count - outcomes->answered;
}

size_t outcomes_unsent(const Outcomes *outcomes) {
    size_t promised = outcomes->history->manifest.count;
    return promised > outcomes->ids.count ? promised - outcomes->ids.count : 0;
}

int outcomes_next_missing(Outcomes *outcomes, uint64_t *place, const char **id, Error *error) {
    while (*place < outcomes->names.size) {
        Bytes name = {0};
        int r = spool_read(&outcomes->names, place, &name, error);
        if (r < 0)
            return r;
        if (id_table_find(&outcomes->ids, name.data)->state == ID_NEW) {
            *id = name.data;
            return 1;
        }
    }
    return 0;
}

void outcomes_clear(Outcomes *outcomes) {
    id_table_clear(&outcomes->ids);
    spool_clear(&outcomes->names);
    spool_clear(&outcomes->held);
}
