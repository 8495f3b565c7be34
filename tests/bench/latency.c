/*
 * usage: bench_latency COUNT PAUSE_MS
 * Prints the microseconds from a decoded `true` job to its result and audit record being ready,
 * on an executor that is idle before each. Settings come from the environment.
 */
#include <inttypes.h>

#include <event2/event.h>

#include "common/base/clock.h"
#include "worker/run/executor.h"

static void on_done(UNUSED Run *run, void *base) {
    event_base_loopbreak(base);
}

static void on_broken(const char *cause, UNUSED void *context) {
    log_error("%s", cause);
    exit(1);
}

static bool measure(Executor *executor, struct event_base *base) {
    const Job job = {.id = "a", .batch = "b", .argv = {(const char *[]){"true"}, 1}};
    int64_t started_us = clock_steady_us();
    AUTO(run_free) Run *run = run_new(executor, &job);
    if (run_is_done(run) || !run_admit(run, NULL))
        return false;
    run_start(run, on_done, base);
    event_base_loop(base, EVLOOP_NO_EXIT_ON_EMPTY);
    Status status = run_audit(run)->result->run.status;
    printf("%" PRId64 "\n", clock_steady_us() - started_us);
    return status == STATUS_OK;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    Error error;
    AUTO(settings_free) Settings *settings = settings_new();
    Executor *executor = NULL;
    if (settings_finish(settings, &error) < 0 || executor_new(&executor, settings, &error) < 0) {
        log_error("%s", error.text);
        return 1;
    }
    struct event_base *base = event_base_new();
    executor_attach(executor, base, on_broken, NULL);
    bool sound = true;
    for (long left = strtol(argv[1], NULL, 10); sound && left > 0; left--) {
        usleep((useconds_t)strtol(argv[2], NULL, 10) * 1000);
        sound = measure(executor, base);
    }
    executor_free(executor);
    event_base_free(base);
    return !sound;
}
