/* The worker's Prometheus metrics. For the event loop's thread. */
#pragma once

#include "common/model/result.h"

/* The table: METRIC_NAME, the series, its type, its label and its help. */
/* clang-format off */
#define METRICS(ROW)                                                                               \
    ROW(JOBS, "mayfly_jobs_total", COUNTER, BY_STATUS,                                             \
        "Results published.")                                                                      \
    ROW(DUPLICATES, "mayfly_duplicates_total", COUNTER, PLAIN,                                     \
        "Repeated jobs answered with their first result.")                                         \
    ROW(RETRIES, "mayfly_retries_total", COUNTER, PLAIN,                                           \
        "Attempts started after one that ended without a verdict.")                                \
    ROW(TAKEOVERS, "mayfly_lease_takeovers_total", COUNTER, PLAIN,                                 \
        "Leases taken from a worker that stopped renewing them.")                                  \
    ROW(HANDOVERS, "mayfly_handovers_total", COUNTER, PLAIN,                                       \
        "Results that came through Redis from the worker that ran the job.")                       \
    ROW(REFUSALS, "mayfly_refusals_total", COUNTER, PLAIN,                                         \
        "Jobs that this worker passed on, for something that it lacks.")                          \
    ROW(REBALANCES, "mayfly_rebalances_total", COUNTER, PLAIN,                                     \
        "Partition assignments received.")                                                         \
    ROW(COMMIT_FAILURES, "mayfly_commit_failures_total", COUNTER, PLAIN,                           \
        "Transactions that failed. Their results are published later.")                            \
    ROW(QUEUE_TIME, "mayfly_queue_seconds", HISTOGRAM, PLAIN,                                      \
        "From a job record's timestamp to the start of an attempt.")                               \
    ROW(SETUP_TIME, "mayfly_setup_seconds", HISTOGRAM, PLAIN,                                      \
        "From the start of an attempt to its first process.")                                      \
    ROW(RUN_TIME, "mayfly_run_seconds", HISTOGRAM, PLAIN,                                          \
        "From an attempt's first process to its result.")                                          \
    ROW(COMMIT_TIME, "mayfly_commit_seconds", HISTOGRAM, PLAIN,                                    \
        "The length of a transaction.")                                                            \
    ROW(SLOTS, "mayfly_slots", GAUGE, PLAIN,                                                       \
        "Jobs that may run at once.")                                                              \
    ROW(BUSY_SLOTS, "mayfly_busy_slots", GAUGE, PLAIN,                                             \
        "Jobs that are running.")                                                                  \
    ROW(BACKLOG, "mayfly_backlog_jobs", GAUGE, BY_LANE,                                            \
        "Job records without a result in this worker's partitions, running ones included.")        \
    ROW(OFFERS, "mayfly_offered_jobs", GAUGE, BY_LANE,                                             \
        "Jobs of this worker's partitions that wait in Redis for a slot.")                         \
    ROW(FAILING, "mayfly_failing", GAUGE, PLAIN,                                                   \
        "1 while the worker holds back, because its jobs keep failing.")                           \
    ROW(PARTITIONS, "mayfly_partitions", GAUGE, PLAIN,                                             \
        "Partitions of both job topics that this worker owns.")                                    \
    ROW(READ_AHEAD, "mayfly_read_ahead_bytes", GAUGE, PLAIN,                                       \
        "Decoded jobs that wait for a slot.")                                                      \
    ROW(READY, "mayfly_ready", GAUGE, PLAIN,                                                       \
        "1 when /readyz answers 200.")                                                             \
    ROW(SERVICE_UP, "mayfly_service_up", GAUGE, BY_SERVICE,                                        \
        "1 when the service answers.")                                                             \
    ROW(BUILD_INFO, "mayfly_build_info", GAUGE, BY_VERSION,                                        \
        "Always 1.")                                                                               \
    ROW(MEMORY, "process_resident_memory_bytes", GAUGE, PLAIN,                                     \
        "The worker's resident memory, without its jobs.")                                         \
    ROW(DESCRIPTORS, "process_open_fds", GAUGE, PLAIN,                                             \
        "The worker's open descriptors.")                                                          \
    ROW(CPU_TIME, "process_cpu_seconds_total", COUNTER, PLAIN,                                     \
        "The worker's CPU time, without its jobs.")
/* clang-format on */

#define METRIC_CONSTANT(id, ...) METRIC_##id,
typedef enum Metric { METRICS(METRIC_CONSTANT) METRIC_COUNT } Metric;

enum { METRIC_CELLS = 24 };

/* A metric has one cell for each value of its label. A histogram has its buckets, then the sum. */
typedef struct Metrics {
    double cells[METRIC_COUNT][METRIC_CELLS];
} Metrics;

void metrics_count(Metrics *metrics, Metric metric, unsigned label);
void metrics_set(Metrics *metrics, Metric metric, unsigned label, double value);
void metrics_observe(Metrics *metrics, Metric metric, int64_t microseconds);

/* Measures the process, and appends everything in the text exposition format. */
void metrics_print(Metrics *metrics, Buffer *out);
