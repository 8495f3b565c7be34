#include "producer-cli/client/records/repeat.h"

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

typedef struct Search {
    const Job *job;
    Result **answer;
} Search;

static int keep_first_verdict(Audit *audit, void *context, UNUSED Error *error) {
    Search *search = context;
    if (!*search->answer && status_is_verdict(audit->result->run.status))
        *search->answer = repeat_answer(search->job, audit->result);
    return 0;
}

int repeat_find_local(const Settings *settings, const Job *job, Result **answer, Error *error) {
    History history = {.settings = settings, .batch = job->batch};
    return history_each_audit(&history, (AuditFilter){.id = job->id}, keep_first_verdict,
                              &(Search){job, answer}, error);
}
