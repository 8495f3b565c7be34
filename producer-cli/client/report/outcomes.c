#include "producer-cli/client/report/outcomes.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/kafka/names.h"
#include "producer-cli/client/cluster/watch.h"
#include "producer-cli/client/remote/call.h"

enum {
    WAIT_MS = 100,
    SURVEY_EVERY_MS = 500,
    /* How long a batch whose jobs all have results must stay as it is, for the wait to end. */
    OPEN_QUIET_MS = 10000,      /* A sender that is alive renews its manifest sooner. */
    UNDECLARED_QUIET_MS = 3000, /* Some of its jobs came with no manifest, so more may follow. */
};

/* Never 0. The names of the two lanes' topics differ in length. */
static uint32_t mark_of(Source source) {
    uint64_t place = (uint64_t)source.offset << 24 ^ (uint64_t)source.partition << 8 ^
                     (source.topic ? strlen(source.topic) : 0);
    return (uint32_t)(place * UINT64_C(0x9e3779b97f4a7c15) >> 32) ?: 1;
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

static int survey_topic(Outcomes *outcomes, Reader *reader, const char *topic, Offsets *next,
                        Error *error) {
    if (!next->count)
        *next = manifest_offsets(&outcomes->history->manifest, topic, &outcomes->arena);
    int r = reader_start(reader, topic, *next, error);
    const rd_kafka_message_t *message;
    while (r == 0 && (r = reader_scan(reader, &message, error)) > 0) {
        while (next->count <= (size_t)message->partition)
            *LIST_ADD(&outcomes->arena, next) = 0;
        next->items[message->partition] = message->offset + 1;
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

/* Learns which jobs have been sent since the last survey. */
static int survey(Outcomes *outcomes, Reader *reader, Error *error) {
    const Topics *topics = outcomes->history->cluster->topics;
    int r = survey_topic(outcomes, reader, topics->jobs, &outcomes->surveyed[0], error);
    return r < 0
               ? r
               : survey_topic(outcomes, reader, topics->interactive, &outcomes->surveyed[1], error);
}

static int emit(Outcomes *outcomes, Result *result, Error *error) {
    tally_add(&outcomes->tally, result->run.status);
    return outcomes->visit ? outcomes->visit(result, outcomes->context, error) : 0;
}

static int take_result(Result *result, void *context, Error *error) {
    Outcomes *outcomes = context;
    outcomes->nameless += !result->id;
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

/* Follows the senders of a batch whose results are being waited for. */
typedef struct Lookout {
    Reader *manifests;
    Reader *jobs;
    int64_t next_ms;
    int64_t news_ms; /* When there was last a new job, result or manifest. */
} Lookout;

static void lookout_clear_at_exit(Lookout *lookout) {
    reader_free(lookout->manifests);
    reader_free(lookout->jobs);
}

/* The manifest comes first, so that if it says that all was sent, the survey finds it all. */
static int look_again(Outcomes *outcomes, Lookout *lookout, Error *error) {
    History *history = outcomes->history;
    Manifest *manifest = &history->manifest;
    size_t stamp = manifest->stamp;
    size_t known = outcomes->ids.count;
    int r = 0;
    if (!lookout->manifests &&
        ((r = reader_new(history->settings, &lookout->manifests, error)) < 0 ||
         (r = reader_new(history->settings, &lookout->jobs, error)) < 0 ||
         (r = manifest_load(manifest, lookout->manifests, history->cluster->topics, history->batch,
                            error)) < 0))
        return r;
    const rd_kafka_message_t *message;
    while ((r = reader_next(lookout->manifests, 0, &message, error)) > 0)
        manifest_add_record(manifest, history->batch, message);
    if (r < 0 || (r = survey(outcomes, lookout->jobs, error)) < 0)
        return r;
    lookout->next_ms = clock_steady_ms() + SURVEY_EVERY_MS;
    if (manifest->stamp != stamp || outcomes->ids.count > known)
        lookout->news_ms = clock_steady_ms();
    return 0;
}

/* Whether no more is to come, as far as was known at `as_of_ms`. */
static bool is_over(const Outcomes *outcomes, const Lookout *lookout, int64_t as_of_ms) {
    int64_t quiet_ms = as_of_ms - lookout->news_ms;
    if (outcomes_missing(outcomes))
        return false;
    if (!outcomes_is_sent(outcomes))
        return quiet_ms > OPEN_QUIET_MS;
    return outcomes->ids.count <= manifest_count(&outcomes->history->manifest) ||
           quiet_ms > UNDECLARED_QUIET_MS;
}

static int wait_for_rest(Outcomes *outcomes, Error *error) {
    Watch watch = {0};
    AUTO(lookout_clear) Lookout lookout = {.news_ms = clock_steady_ms()};
    for (bool over = is_over(outcomes, &lookout, lookout.news_ms); !over;) {
        size_t answered = outcomes->answered;
        int64_t now_ms = clock_steady_ms();
        int r = outcomes->on_wait ? outcomes->on_wait(outcomes, outcomes->context, error) : 0;
        if (r < 0)
            return r;
        if (!outcomes_missing(outcomes) && now_ms >= lookout.next_ms) {
            r = look_again(outcomes, &lookout, error);
            over = is_over(outcomes, &lookout, now_ms);
        } else {
            r = history_follow(outcomes->history, WAIT_MS, take_result, outcomes, error);
        }
        if (r < 0)
            return r;
        if (outcomes->answered > answered)
            lookout.news_ms = clock_steady_ms();
        if (outcomes->answered > answered || !outcomes_missing(outcomes))
            watch_reset(&watch);
        else
            watch_check(&watch, outcomes->history->cluster);
    }
    return 0;
}

int outcomes_expect(Outcomes *outcomes, const char *id, Error *error) {
    bool added;
    id_table_add(&outcomes->ids, id, &added);
    return added ? spool_add(&outcomes->names, (Bytes){id, strlen(id) + 1}, error) : 0;
}

/* Learns from a gateway what the job topics and the manifest would say. */
static int survey_gateway(Outcomes *outcomes, Error *error) {
    History *history = outcomes->history;
    AUTO(arena_clear) Arena arena = {0};
    json_auto_t *state = NULL;
    RemoteCall call = {"GET", arena_printf(&arena, "/v1/batches/%s?ids=true",
                                           remote_escape(&arena, history->batch))};
    int r = remote_json(history->settings, call, &state, error);
    const char *first_id;
    json_t *part;
    json_object_foreach (json_object_get(state, "parts"), first_id, part)
        manifest_add_part(&history->manifest, first_id, part);
    const json_t *ids = json_object_get(state, "missing_ids");
    for (size_t i = 0; r == 0 && i < json_array_size(ids); i++)
        r = outcomes_expect(outcomes, json_string_value(json_array_get(ids, i)) ?: "", error);
    return r;
}

static int take_awaited(Result *result, void *context, Error *error) {
    Outcomes *outcomes = context;
    int r = take_result(result, outcomes, error);
    return r == 0 && outcomes->wait && outcomes->on_wait
               ? outcomes->on_wait(outcomes, outcomes->context, error)
               : r;
}

static int read_from_gateway(Outcomes *outcomes, Error *error) {
    outcomes->history->waits = outcomes->wait;
    int r = survey_gateway(outcomes, error);
    if (r < 0 || (r = history_each_result(outcomes->history, take_awaited, outcomes, error)) < 0 ||
        (outcomes->wait && (r = survey_gateway(outcomes, error)) < 0))
        return r;
    return release_held(outcomes, error);
}

int outcomes_read(Outcomes *outcomes, Error *error) {
    History *history = outcomes->history;
    if (history->is_remote)
        return read_from_gateway(outcomes, error);
    int r = history->cluster ? survey(outcomes, history->cluster->reader, error) : 0;
    if (r < 0 || (r = history_each_result(history, take_result, outcomes, error)) < 0)
        return r;
    if (!outcomes->ids.count && !outcomes->tally.done && !history->manifest.parts)
        return error_set(error, -ENOENT, "there is no batch named '%s'%s", history->batch,
                         history->cluster ? "; one that ran on this machine needs --local"
                                          : " in the local audit file");
    if (outcomes->wait && history->cluster && (r = wait_for_rest(outcomes, error)) < 0)
        return r;
    return release_held(outcomes, error);
}

size_t outcomes_total(const Outcomes *outcomes) {
    return outcomes->ids.count + outcomes->nameless + outcomes_unsent(outcomes);
}

size_t outcomes_missing(const Outcomes *outcomes) {
    return outcomes->ids.count - outcomes->answered;
}

size_t outcomes_unsent(const Outcomes *outcomes) {
    return manifest_unsent(&outcomes->history->manifest, outcomes->ids.count);
}

bool outcomes_is_sent(const Outcomes *outcomes) {
    return !outcomes_unsent(outcomes) && !manifest_is_open(&outcomes->history->manifest);
}

bool outcomes_is_finished(const Outcomes *outcomes) {
    return outcomes_is_sent(outcomes) && !outcomes_missing(outcomes);
}

json_t *outcomes_to_json(const Outcomes *outcomes) {
    return json_pack(
        "{ss,sI,sI,so,sI,sI,sb}", "batch", outcomes->history->batch, "total",
        (json_int_t)outcomes_total(outcomes), "done", (json_int_t)outcomes->tally.done, "counts",
        tally_to_json(&outcomes->tally), "unsent", (json_int_t)outcomes_unsent(outcomes), "missing",
        (json_int_t)outcomes_missing(outcomes), "finished", outcomes_is_finished(outcomes));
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
    arena_clear(&outcomes->arena);
}
