#include "producer-cli/client/cluster/watch.h"

#include "common/base/clock.h"
#include "common/base/log.h"

enum { QUIET_MS = 3000 };

void watch_reset(Watch *watch) {
    watch->trouble = TROUBLE_NONE;
    watch->next_check_ms = clock_steady_ms() + QUIET_MS;
}

static Trouble diagnose(Cluster *cluster, Error *cause) {
    int workers = cluster_count_workers(cluster, cause);
    if (workers < 0 && workers != -EACCES)
        return TROUBLE_KAFKA;
    if (workers == 0) {
        error_set(cause, 0,
                  "no worker is alive in the group %s: start mayfly-worker, or use --local",
                  cluster->settings->group);
        return TROUBLE_NO_WORKER;
    }
    /* Another thread may be using the cluster's own connection. */
    AUTO(redis_free) Redis *redis = NULL;
    if (redis_new(cluster->settings->redis, &redis, cause) < 0 ||
        redis_command(redis, NULL, cause, "PING") < 0) {
        error_wrap(cause, 0, "workers start no job while their Redis is away");
        return TROUBLE_REDIS;
    }
    return TROUBLE_NONE;
}

void watch_check(Watch *watch, Cluster *cluster) {
    if (!watch->next_check_ms)
        watch_reset(watch);
    if (clock_steady_ms() < watch->next_check_ms)
        return;
    Trouble trouble = diagnose(cluster, &watch->cause);
    if (trouble != watch->trouble) {
        watch->trouble = trouble;
        watch->trouble_since_ms = watch->next_check_ms - QUIET_MS;
        if (trouble != TROUBLE_NONE)
            say("still waiting; %s", watch->cause.text);
    }
    watch->next_check_ms = clock_steady_ms() + QUIET_MS;
}
