/* The worker's Prometheus metrics. The table is in metrics.c. For the event loop's thread. */
#pragma once

#include "common/model/result.h"

typedef enum Metric {
    METRIC_JOBS, /* By Status. */
    METRIC_DUPLICATES,
    METRIC_RETRIES,
    METRIC_TAKEOVERS,
    METRIC_HANDOVERS,
    METRIC_REBALANCES,
    METRIC_COMMIT_FAILURES,
    METRIC_QUEUE_TIME,
    METRIC_SETUP_TIME,
    METRIC_RUN_TIME,
    METRIC_COMMIT_TIME,
    METRIC_SLOTS,
    METRIC_BUSY_SLOTS,
    METRIC_BACKLOG, /* By Lane. */
    METRIC_PARTITIONS,
    METRIC_READ_AHEAD,
    METRIC_READY,
    METRIC_SERVICE_UP, /* By Service. */
    METRIC_BUILD_INFO,
    METRIC_MEMORY,
    METRIC_DESCRIPTORS,
    METRIC_CPU_TIME,
    METRIC_COUNT,
} Metric;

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
