#include "producer-cli/client/records/repeat.h"

#include <string.h>

#include "common/base/text.h"
#include "producer-cli/client/records/history.h"

Result *repeat_answer(const Job *job, const Result *verdict) {
    if (!text_equal(job_sha256(job).hex, verdict->job_sha256)) {
        Result *conflict = result_new(job);
        result_set(conflict, STATUS_REJECTED, "id_conflict",
                   "A different job has already run with this id in this batch; use a new id or "
                   "a new batch name.");
        return conflict;
    }
    Result *again = result_copy(verdict);
    again->duplicate = true;
    again->labels = (Pairs){0};
    FOR_EACH (label, job->labels) {
        Pair copy = {arena_text(&again->arena, label->name),
                     arena_text(&again->arena, label->value)};
        *LIST_ADD(&again->arena, &again->labels) = copy;
    }
    return again;
}

int local_verdicts_note(Result *result, void *context, Error *error) {
    LocalVerdicts *verdicts = context;
    if (!status_is_verdict(result->run.status) || !id_table_find(&verdicts->batches, result->batch))
        return 0;
    AUTO(free) char *name = job_name(result->batch, result->id);
    bool added;
    IdEntry *entry = id_table_add(&verdicts->jobs, name, &added);
    if (!added)
        return 0;
    entry->place = verdicts->results.size;
    return spool_add_result(&verdicts->results, result, error);
}

int local_verdicts_answer(LocalVerdicts *verdicts, const Job *job, Result **answer, Error *error) {
    bool is_unread;
    id_table_add(&verdicts->batches, job->batch, &is_unread);
    History history = {.settings = verdicts->settings, .batch = job->batch};
    int r = is_unread ? history_each_result(&history, local_verdicts_note, verdicts, error) : 0;
    AUTO(free) char *name = job_name(job->batch, job->id);
    const IdEntry *entry = id_table_find(&verdicts->jobs, name);
    if (r < 0 || !entry)
        return r;
    AUTO(result_free) Result *verdict = NULL;
    if ((r = spool_read_result(&verdicts->results, &(uint64_t){entry->place}, &verdict, error)) ==
        0)
        *answer = repeat_answer(job, verdict);
    return r;
}

void local_verdicts_clear(LocalVerdicts *verdicts) {
    id_table_clear(&verdicts->batches);
    id_table_clear(&verdicts->jobs);
    spool_clear(&verdicts->results);
}
