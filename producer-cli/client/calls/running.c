#include "producer-cli/client/calls/running.h"

#include "common/redis/board.h"
#include "common/redis/redis.h"
#include "producer-cli/client/calls/dialer.h"
#include "producer-cli/client/records/open_jobs.h"
#include "producer-cli/client/remote/call.h"

static void add_all(json_t *jobs, const json_t *more, const char *worker) {
    size_t i;
    const json_t *job;
    json_array_foreach (more, i, job)
        json_array_append_new(jobs,
                              json_pack("{ss ss sb sI ss}", "id", reply_text(job, "id"), "batch",
                                        reply_text(job, "batch"), "episode",
                                        json_is_true(json_object_get(job, "episode")), "started_ms",
                                        json_integer_value(json_object_get(job, "started_ms")),
                                        "worker", worker));
}

int running_list(const Settings *settings, bool local, json_t **jobs, Error *error) {
    if (local) {
        json_auto_t *open = open_jobs_list(settings);
        add_all(*jobs = json_array(), open, "local");
        return 0;
    }
    if (settings->url) {
        json_auto_t *answer = NULL;
        int r = remote_json(settings, (RemoteCall){"GET", "/v1/running"}, &answer, error);
        *jobs = json_incref(json_object_get(answer, "running"));
        return r;
    }
    AUTO(redis_free) Redis *redis = NULL;
    json_auto_t *workers = NULL;
    int r = redis_new(settings->redis, &redis, error);
    if (r < 0 || (r = board_list_workers(redis, settings->topic_prefix, &workers, error)) < 0)
        return r;
    *jobs = json_array();
    size_t i;
    const json_t *worker;
    json_array_foreach (workers, i, worker)
        add_all(*jobs, json_object_get(worker, "running"), reply_text(worker, "name"));
    return 0;
}
