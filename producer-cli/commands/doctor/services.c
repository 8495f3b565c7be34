/* What a fleet needs of Kafka and Redis. */
#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/cluster/admin.h"
#include "producer-cli/client/session/session.h"
#include "producer-cli/commands/doctor/checkup.h"

enum { JOB_WAIT_MS = 15000, WAIT_STEP_MS = 200 };

#define MINUTE_MS INT64_C(60000)

/* Returns how long the topic keeps records: -1 for ever, or 0 if that is not known. */
static int64_t check_topic(Checkup *checkup, Cluster *cluster, TopicPlan plan) {
    AUTO(arena_clear) Arena arena = {0};
    AdminConfig config;
    Error error;
    int partitions = topic_partition_count(cluster->client, plan.name, &error);
    if (partitions < 0 || admin_read_config(cluster, RD_KAFKA_RESOURCE_TOPIC, plan.name, &arena,
                                            &config, &error) < 0) {
        checkup_report(checkup, partitions < 0 ? FINDING_FAILURE : FINDING_WARNING, plan.name, "%s",
                       error.text);
        return 0;
    }
    Pair fix = admin_missing_setting(plan, &config, &arena);
    int64_t retention_ms = admin_config_number(&config, "retention.ms");
    if (fix.name)
        checkup_report(checkup, FINDING_FAILURE, plan.name,
                       "%s is %s, and has to be %s. Fix: run 'mayfly init'", fix.name,
                       pairs_find(config.in_force, fix.name), fix.value);
    else if (plan.compacted)
        checkup_report(checkup, FINDING_OK, plan.name, "compacted");
    else if (retention_ms >= 0 && retention_ms < RETENTION_MS)
        checkup_report(checkup, FINDING_WARNING, plan.name,
                       "records are deleted after %s. Fix: set retention.ms to %lld, for 90 days",
                       duration_text(retention_ms).text, (long long)RETENTION_MS);
    else
        checkup_report(checkup, FINDING_OK, plan.name, "%d partitions, kept for %s", partitions,
                       retention_ms < 0 ? "ever" : duration_text(retention_ms).text);
    return retention_ms;
}

static void check_offsets(Checkup *checkup, Cluster *cluster, int32_t broker, int64_t jobs_ms) {
    AUTO(arena_clear) Arena arena = {0};
    AdminConfig config;
    Error error;
    if (admin_read_config(cluster, RD_KAFKA_RESOURCE_BROKER, arena_printf(&arena, "%d", broker),
                          &arena, &config, &error) < 0) {
        checkup_report(checkup, FINDING_WARNING, "offsets", "%s", error.text);
        return;
    }
    int64_t offsets_ms = admin_config_number(&config, "offsets.retention.minutes") * MINUTE_MS;
    int64_t needed_ms = jobs_ms > 0 ? jobs_ms : RETENTION_MS;
    if (offsets_ms < 0)
        checkup_report(checkup, FINDING_WARNING, "offsets",
                       "the broker does not tell its offsets.retention.minutes");
    else if (offsets_ms < needed_ms)
        checkup_report(checkup, FINDING_WARNING, "offsets",
                       "after %s with no worker, the broker forgets which jobs are done, and they "
                       "run again. Fix: set offsets.retention.minutes=%lld on the brokers",
                       duration_text(offsets_ms).text, (long long)(needed_ms / MINUTE_MS));
    else
        checkup_report(checkup, FINDING_OK, "offsets", "an idle group's are kept for %s",
                       duration_text(offsets_ms).text);
}

static bool check_kafka(Checkup *checkup, Cluster *cluster) {
    Error error;
    int32_t broker = 0;
    int brokers = admin_count_brokers(cluster, &broker, &error);
    if (brokers < 0 || topics_check(cluster->topics, cluster->client, &error) < 0) {
        checkup_report(checkup, FINDING_FAILURE, "Kafka", "%s", error.text);
        return false;
    }
    checkup_report(checkup, FINDING_OK, "Kafka", "%d broker%s at %s", brokers,
                   brokers == 1 ? "" : "s", checkup->settings->brokers);
    AUTO(arena_clear) Arena arena = {0};
    TopicPlans plans = admin_plan_topics(cluster->topics, &arena);
    int64_t jobs_ms = 0;
    FOR_EACH (plan, plans) {
        int64_t retention_ms = check_topic(checkup, cluster, *plan);
        if (text_equal(plan->name, cluster->topics->jobs))
            jobs_ms = retention_ms;
    }
    check_offsets(checkup, cluster, broker, jobs_ms);
    return true;
}

static bool check_redis(Checkup *checkup, Cluster *cluster) {
    Error error;
    /* Workers take their leases with scripts, which an ACL may forbid. */
    if (redis_command(cluster->redis, NULL, &error, "EVAL %s 0", "return 1") < 0) {
        checkup_report(checkup, FINDING_FAILURE, "Redis", "%s", error.text);
        return false;
    }
    checkup_report(checkup, FINDING_OK, "Redis", "%s runs scripts", redis_name(cluster->redis));
    return true;
}

static bool check_workers(Checkup *checkup, Cluster *cluster) {
    Error error;
    int workers = cluster_count_workers(cluster, &error);
    int partitions = topic_partition_count(cluster->client, cluster->topics->jobs, &error);
    if (workers < 0 || partitions < 0)
        checkup_report(checkup, FINDING_WARNING, "workers", "%s", error.text);
    else if (workers == 0)
        checkup_report(checkup, FINDING_WARNING, "workers",
                       "none is alive. Fix: start mayfly-worker");
    else if (workers > partitions)
        checkup_report(checkup, FINDING_WARNING, "workers",
                       "there are more workers (%d) than partitions (%d), so some are idle. Fix: "
                       "run 'mayfly init --partitions %d'",
                       workers, partitions, workers);
    else
        checkup_report(checkup, FINDING_OK, "workers", "%d alive", workers);
    return workers > 0;
}

/* Returns 0, and no result, if none came in time. */
static int send_one_job(const Settings *settings, Result **result, Error *error) {
    AUTO(session_close) Session *session = NULL;
    AUTO(job_free) Job *job = job_new();
    *LIST_ADD(&job->arena, &job->argv) = "true";
    job->session = "mayfly-doctor";
    job->lane = LANE_INTERACTIVE;
    job->deadline_ms = some_long(clock_epoch_ms() + MINUTE_MS);
    int r;
    if ((r = session_open(&session, settings, false, 1, error)) < 0 ||
        (r = session_prepare(settings, job, error)) < 0 ||
        (r = session_send(session, TAKE(job), error)) < 0)
        return r;
    for (int64_t end_ms = clock_steady_ms() + JOB_WAIT_MS; r == 0 && clock_steady_ms() < end_ms;)
        r = session_receive(session, WAIT_STEP_MS, result, error);
    return r;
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
    if (check_kafka(checkup, cluster) && check_workers(checkup, cluster) && has_redis)
        check_round_trip(checkup);
}
