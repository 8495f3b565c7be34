/* What a fleet needs of Kafka and Redis. */
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/client.h"
#include "producer-cli/commands/doctor/checkup.h"

enum { JOB_WAIT_MS = 15000 };

#define MINUTE_MS INT64_C(60000)

/* Returns NULL if INFO, which an ACL may forbid, does not tell. */
static const char *info_field(const redisReply *info, const char *name, Arena *arena) {
    const char *label = arena_printf(arena, "\n%s:", name);
    const char *found = info && info->str ? strstr(info->str, label) : NULL;
    if (!found)
        return NULL;
    found += strlen(label);
    return arena_bytes(arena, (Bytes){found, strcspn(found, "\r\n")}).data;
}

static bool check_redis(Checkup *checkup, Cluster *cluster) {
    AUTO(arena_clear) Arena arena = {0};
    const char *key = arena_printf(&arena, "%s:doctor", checkup->settings->topic_prefix);
    Error error;
    /* As a worker takes a lease. An ACL, a replica or a full memory refuses this. */
    if (redis_command(cluster->redis, NULL, &error, "EVAL %s 1 %s",
                      "return redis.call('SET', KEYS[1], '', 'PX', 1000)", key) < 0) {
        checkup_report(checkup, FINDING_FAILURE, "Redis", "%s%s", error.text,
                       strstr(error.text, "READONLY") ? " Fix: give the primary's address" : "");
        return false;
    }
    AUTO(freeReplyObject) redisReply *info = NULL;
    (void)redis_command(cluster->redis, &info, NULL, "INFO");
    const char *name = redis_name(cluster->redis);
    const char *policy = info_field(info, "maxmemory_policy", &arena);
    if (text_equal(info_field(info, "role", &arena), "slave"))
        checkup_report(checkup, FINDING_FAILURE, "Redis",
                       "%s is a replica. Fix: give the primary's address", name);
    else if (!policy)
        checkup_report(checkup, FINDING_WARNING, "Redis",
                       "%s does not tell whether it evicts keys. Fix: allow this user INFO", name);
    else if (!text_equal(policy, "noeviction"))
        checkup_report(checkup, FINDING_FAILURE, "Redis",
                       "maxmemory-policy is %s, so %s may drop a running job's lease. Fix: set it "
                       "to noeviction",
                       policy, name);
    else
        checkup_report(checkup, FINDING_OK, "Redis", "%s runs scripts, and evicts nothing", name);
    return true;
}

static bool check_workers(Checkup *checkup, Cluster *cluster) {
    Error error;
    int workers = cluster_count_workers(cluster, &error);
    if (workers < 0)
        checkup_report(checkup, FINDING_WARNING, "workers", "%s", error.text);
    else if (workers == 0)
        checkup_report(checkup, FINDING_WARNING, "workers",
                       "none is alive. Fix: start mayfly-worker");
    else
        checkup_report(checkup, FINDING_OK, "workers", "%d in the consumer group", workers);
    return workers > 0;
}

/* Returns 0, and no result, if none came in time. */
static int send_one_job(const Settings *settings, Result **result, Error *error) {
    AUTO(client_close) Client *client = NULL;
    int r = client_open(&client, settings, (ClientOptions){0}, error);
    if (r < 0)
        return r;
    Job *job = job_new();
    *LIST_ADD(&job->arena, &job->argv) = "true";
    job->session = "mayfly-doctor";
    job->lane = LANE_INTERACTIVE;
    job->deadline_ms = some_long(clock_epoch_ms() + MINUTE_MS);
    r = client_run_within(client, job, JOB_WAIT_MS, result, error);
    return r == -ETIMEDOUT ? 0 : r;
}

static void check_round_trip(Checkup *checkup) {
    AUTO(result_free) Result *result = NULL;
    Error error;
    if (send_one_job(checkup->settings, &result, &error) < 0)
        checkup_report(checkup, FINDING_FAILURE, "fleet", "%s", error.text);
    else if (!result)
        checkup_report(
            checkup, FINDING_WARNING, "fleet",
            "a job got no result in %s; 'mayfly status' shows whether every slot is busy",
            duration_text(JOB_WAIT_MS).text);
    else if (result->run.status != STATUS_OK)
        checkup_report(checkup, FINDING_FAILURE, "fleet", "a job ended as %s on %s: %s",
                       status_name(result->run.status), result->worker, result->run.message);
    else
        checkup_report(checkup, FINDING_OK, "fleet", "a job ran on %s", result->worker);
}

void checkup_services(Checkup *checkup) {
    AUTO(cluster_free) Cluster *cluster = NULL;
    Error error;
    if (cluster_new(&cluster, checkup->settings, &error) < 0) {
        checkup_report(checkup, FINDING_FAILURE, "settings", "%s", error.text);
        return;
    }
    bool has_redis = check_redis(checkup, cluster);
    if (checkup_topics(checkup, cluster) && check_workers(checkup, cluster) && has_redis)
        check_round_trip(checkup);
}
