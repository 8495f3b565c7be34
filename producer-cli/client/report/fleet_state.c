#include "producer-cli/client/report/fleet_state.h"

#include "common/redis/board.h"

json_t *fleet_state_of(json_t *workers, Backlog backlog) {
    json_int_t running = 0;
    size_t i;
    json_t *worker;
    json_array_foreach (workers, i, worker) {
        json_int_t listed = (json_int_t)json_array_size(json_object_get(worker, "running"));
        if (!json_object_get(worker, "busy"))
            json_object_set_new(worker, "busy", json_integer(listed));
        running += json_integer_value(json_object_get(worker, "busy"));
    }
    return json_pack("{sO,sI,sI,s{sI,sI}}", "workers", workers, "running", running, "backlog",
                     (json_int_t)backlog.batch + backlog.interactive, "backlog_by_lane", "batch",
                     (json_int_t)backlog.batch, "interactive", (json_int_t)backlog.interactive);
}

int fleet_state_read(Cluster *cluster, json_t **out, Error *error) {
    json_auto_t *workers = NULL;
    Backlog backlog;
    int r = board_list_workers(cluster->redis, cluster->settings->topic_prefix, &workers, error);
    if (r < 0 || (r = backlog_read(cluster, &backlog, error)) < 0)
        return r;
    *out = fleet_state_of(workers, backlog);
    return 0;
}
