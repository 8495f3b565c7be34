#include "producer-cli/client/report/summary.h"

#include <string.h>

#include "producer-cli/client/report/cause.h"

/* The jobs that share a value of the label. Only verdicts are samples. */
typedef struct Group {
    int64_t samples;
    int64_t passed;
    int64_t unscored;
    int64_t with_score;
    double score_sum;
} Group;

double pass_at_k(int64_t samples, int64_t passed, int64_t k) {
    if (samples - passed < k)
        return 1;
    /* C(n - c, k) / C(n, k), as a product that cannot overflow. */
    double all_fail = 1;
    for (int64_t i = 0; i < k; i++)
        all_fail *= (double)(samples - passed - i) / (double)(samples - i);
    return 1 - all_fail;
}

static void add_to_group(Summary *summary, const Result *result) {
    const char *value = pairs_find(result->labels, summary->label);
    if (!value) {
        summary->unlabelled++;
        return;
    }
    if (!summary->group_places)
        summary->group_places = json_object();
    if (!json_object_get(summary->group_places, value)) {
        json_object_set_new_nocheck(
            summary->group_places, value,
            json_integer((json_int_t)(summary->groups.size / sizeof(Group))));
        buffer_append(&summary->groups, &(Group){0}, sizeof(Group));
    }
    Group *group = (Group *)summary->groups.data +
                   json_integer_value(json_object_get(summary->group_places, value));
    *(status_is_verdict(result->run.status) ? &group->samples : &group->unscored) += 1;
    group->passed += result->run.status == STATUS_OK;
    group->with_score += result->run.score.set;
    group->score_sum += result->run.score.value;
}

static void note_if_slow(Summary *summary, const Result *result) {
    SlowJob *slowest = summary->slowest;
    size_t at = SUMMARY_SLOWEST;
    while (at > 0 && (!slowest[at - 1].id || slowest[at - 1].wall_ms < result->run.wall_ms))
        at--;
    if (at == SUMMARY_SLOWEST)
        return;
    free(slowest[SUMMARY_SLOWEST - 1].id);
    memmove(slowest + at + 1, slowest + at, (SUMMARY_SLOWEST - 1 - at) * sizeof *slowest);
    slowest[at] =
        (SlowJob){xstrdup(result->id ? result->id : ""), result->run.status, result->run.wall_ms};
}

static json_t *failure_entry(Summary *summary, const Result *result) {
    if (!summary->failures)
        summary->failures = json_object();
    const char *status = status_name(result->run.status);
    FailureCause cause = failure_cause_of(result);
    AUTO(free) char *key = xasprintf("%s %s", status, cause.name);
    if (!json_object_get(summary->failures, key) &&
        json_object_size(summary->failures) >= SUMMARY_CAUSES_MAX) {
        strcpy(cause.name, "other");
        key[strlen(status)] = '\0';
    }
    if (!json_object_get(summary->failures, key))
        json_object_set_new(summary->failures, key,
                            json_pack("{ss,ss,si,ss,s[]}", "status", status, "cause", cause.name,
                                      "count", 0, "example", cause.example, "ids"));
    return json_object_get(summary->failures, key);
}

static json_int_t count_in(const json_t *failure) {
    return json_integer_value(json_object_get(failure, "count"));
}

static void add_failure(Summary *summary, const Result *result) {
    json_t *entry = failure_entry(summary, result);
    json_integer_set(json_object_get(entry, "count"), count_in(entry) + 1);
    json_t *ids = json_object_get(entry, "ids");
    if (result->id && json_array_size(ids) < SUMMARY_IDS_PER_CAUSE)
        json_array_append_new(ids, json_string(result->id));
}

void summary_add(Summary *summary, const Result *result) {
    tally_add(&summary->tally, result->run.status);
    if (summary->label)
        add_to_group(summary, result);
    if (result->run.status != STATUS_OK)
        add_failure(summary, result);
    if (!status_is_verdict(result->run.status))
        return;
    summary->with_score += result->run.score.set;
    summary->score_sum += result->run.score.value;
    buffer_append(&summary->wall_ms, &result->run.wall_ms, sizeof(int64_t));
    buffer_append(&summary->cpu_ms, &result->run.cpu_ms, sizeof(int64_t));
    note_if_slow(summary, result);
}

static int ascending(const void *a, const void *b) {
    int64_t first = *(const int64_t *)a;
    int64_t second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

/* By nearest rank, so each figure is the time of some job. */
static json_t *percentiles(Buffer *times) {
    static const struct {
        const char *name;
        size_t percent;
    } ranks[] = {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};
    size_t count = times->size / sizeof(int64_t);
    if (count == 0)
        return json_null();
    int64_t *sorted = (int64_t *)times->data;
    qsort(sorted, count, sizeof *sorted, ascending);
    json_t *json = json_object();
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        json_object_set_new(json, ranks[i].name,
                            json_integer(sorted[(count * ranks[i].percent + 99) / 100 - 1]));
    return json;
}

/* The mean over the groups that have a verdict. NULL if there is none, or one has under k. */
static json_t *mean_pass_at_k(const Summary *summary, int64_t k) {
    const Group *groups = (const Group *)summary->groups.data;
    double sum = 0;
    size_t scored = 0;
    for (size_t i = 0; i < summary->groups.size / sizeof(Group); i++) {
        if (groups[i].samples == 0)
            continue;
        if (groups[i].samples < k)
            return NULL;
        sum += pass_at_k(groups[i].samples, groups[i].passed, k);
        scored++;
    }
    return scored ? json_real(sum / (double)scored) : NULL;
}

static json_t *mean(double sum, int64_t count) {
    return count ? json_real(sum / (double)count) : NULL;
}

static json_t *commonest_failures_first(const Summary *summary) {
    json_t *list = json_array();
    const char *key;
    json_t *entry;
    json_object_foreach (summary->failures, key, entry) {
        size_t at = json_array_size(list);
        while (at > 0 && count_in(json_array_get(list, at - 1)) < count_in(entry))
            at--;
        json_array_insert(list, at, entry);
    }
    return list;
}

static void add_groups(const Summary *summary, json_t *json, const int64_t *ks, size_t k_count) {
    json_t *scores = json_object();
    for (size_t i = 0; i < k_count; i++) {
        AUTO(free) char *name = xasprintf("%lld", (long long)ks[i]);
        json_object_set_new(scores, name, mean_pass_at_k(summary, ks[i]));
    }
    json_t *groups = json_object();
    const char *value;
    json_t *place;
    json_object_foreach (summary->group_places, value, place) {
        const Group *group = (const Group *)summary->groups.data + json_integer_value(place);
        json_object_set_new(groups, value,
                            json_pack("{sI,sI,sI,so*}", "samples", (json_int_t)group->samples,
                                      "passed", (json_int_t)group->passed, "unscored",
                                      (json_int_t)group->unscored, "mean_score",
                                      mean(group->score_sum, group->with_score)));
    }
    json_object_update_new(json, json_pack("{ss,so,sI,so}", "by", summary->label, "pass_at_k",
                                           scores, "unlabelled", (json_int_t)summary->unlabelled,
                                           "groups", groups));
}

json_t *summary_to_json(Summary *summary, const int64_t *ks, size_t k_count) {
    json_t *slowest = json_array();
    for (const SlowJob *job = summary->slowest; job < summary->slowest + SUMMARY_SLOWEST; job++)
        if (job->id)
            json_array_append_new(slowest, json_pack("{ss,ss,sI}", "id", job->id, "status",
                                                     status_name(job->status), "wall_ms",
                                                     (json_int_t)job->wall_ms));
    const Tally *tally = &summary->tally;
    size_t unscored = tally_without_verdict(tally);
    json_t *json = json_pack(
        "{so,sI,sI,sI,sI,so,so,so}", "counts", tally_to_json(tally), "verdicts",
        (json_int_t)(tally->done - unscored), "passed", (json_int_t)tally->by_status[STATUS_OK],
        "unscored", (json_int_t)unscored, "platform_errors",
        (json_int_t)tally->by_status[STATUS_ERROR], "wall_ms", percentiles(&summary->wall_ms),
        "cpu_ms", percentiles(&summary->cpu_ms), "slowest", slowest);
    json_object_update_new(json, json_pack("{so?,sI,so}", "mean_score",
                                           mean(summary->score_sum, summary->with_score),
                                           "with_score", (json_int_t)summary->with_score,
                                           "failures", commonest_failures_first(summary)));
    if (summary->label)
        add_groups(summary, json, ks, k_count);
    return json;
}

json_t *summary_of_batch(Summary *summary, const Outcomes *outcomes, const int64_t *ks,
                         size_t k_count) {
    size_t total = outcomes_total(outcomes);
    json_t *json = json_pack(
        "{ss,sI,sI,sb}", "batch", outcomes->history->batch, "total", (json_int_t)total, "missing",
        (json_int_t)(total - outcomes->tally.done), "finished", outcomes_is_finished(outcomes));
    json_object_update_new(json, summary_to_json(summary, ks, k_count));
    return json;
}

void summary_clear(Summary *summary) {
    json_decref(summary->failures);
    buffer_clear(&summary->wall_ms);
    buffer_clear(&summary->cpu_ms);
    buffer_clear(&summary->groups);
    json_decref(summary->group_places);
    for (size_t i = 0; i < SUMMARY_SLOWEST; i++)
        free(summary->slowest[i].id);
}
