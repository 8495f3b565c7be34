#include "worker/fleet/ops/metrics.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "worker/delivery/ticket.h"
#include "worker/fleet/ops/health.h"

typedef enum Kind { COUNTER, GAUGE, HISTOGRAM } Kind;

/* Every label has a fixed list of values, so no job can add a series. */
typedef struct Label {
    const char *name;
    unsigned count;
    const char *(*value)(unsigned index);
} Label;

static const char *status_value(unsigned index) {
    return status_name((Status)index);
}

static const char *lane_value(unsigned index) {
    return lane_name((Lane)index);
}

static const char *service_value(unsigned index) {
    return service_name((Service)index);
}

static const char *version_value(UNUSED unsigned index) {
    return MAYFLY_VERSION;
}

static const struct Row {
    const char *name;
    Kind kind;
    const char *help;
    Label label;
} table[METRIC_COUNT] = {
    /* clang-format off */
    [METRIC_JOBS] = {"mayfly_jobs_total", COUNTER,
        "Results published.", {"status", STATUS_SKIPPED, status_value}},
    [METRIC_DUPLICATES] = {"mayfly_duplicates_total", COUNTER,
        "Repeated jobs answered with their first result."},
    [METRIC_RETRIES] = {"mayfly_retries_total", COUNTER,
        "Attempts started after one that ended without a verdict."},
    [METRIC_TAKEOVERS] = {"mayfly_lease_takeovers_total", COUNTER,
        "Leases taken from a worker that stopped renewing them."},
    [METRIC_HANDOVERS] = {"mayfly_handovers_total", COUNTER,
        "Results picked up from a partition's earlier owner."},
    [METRIC_REBALANCES] = {"mayfly_rebalances_total", COUNTER,
        "Partition assignments received."},
    [METRIC_COMMIT_FAILURES] = {"mayfly_commit_failures_total", COUNTER,
        "Transactions that failed. Their results are published later."},
    [METRIC_QUEUE_TIME] = {"mayfly_queue_seconds", HISTOGRAM,
        "From a job record's timestamp to the start of an attempt."},
    [METRIC_SETUP_TIME] = {"mayfly_setup_seconds", HISTOGRAM,
        "From the start of an attempt to its first process."},
    [METRIC_RUN_TIME] = {"mayfly_run_seconds", HISTOGRAM,
        "From an attempt's first process to its result."},
    [METRIC_COMMIT_TIME] = {"mayfly_commit_seconds", HISTOGRAM,
        "The length of a transaction."},
    [METRIC_SLOTS] = {"mayfly_slots", GAUGE,
        "Jobs that may run at once."},
    [METRIC_BUSY_SLOTS] = {"mayfly_busy_slots", GAUGE,
        "Jobs that are running."},
    [METRIC_BACKLOG] = {"mayfly_backlog_jobs", GAUGE,
        "Job records without a result in this worker's partitions, running ones included.",
        {"lane", LANE_COUNT, lane_value}},
    [METRIC_PARTITIONS] = {"mayfly_partitions", GAUGE,
        "Partitions of both job topics that this worker owns."},
    [METRIC_READ_AHEAD] = {"mayfly_read_ahead_bytes", GAUGE,
        "Decoded jobs that wait for a slot."},
    [METRIC_READY] = {"mayfly_ready", GAUGE,
        "1 when /readyz answers 200."},
    [METRIC_SERVICE_UP] = {"mayfly_service_up", GAUGE,
        "1 when the service answers.", {"service", SERVICE_COUNT, service_value}},
    [METRIC_BUILD_INFO] = {"mayfly_build_info", GAUGE,
        "Always 1.", {"version", 1, version_value}},
    [METRIC_MEMORY] = {"process_resident_memory_bytes", GAUGE,
        "The worker's resident memory, without its jobs."},
    [METRIC_DESCRIPTORS] = {"process_open_fds", GAUGE,
        "The worker's open descriptors."},
    [METRIC_CPU_TIME] = {"process_cpu_seconds_total", COUNTER,
        "The worker's CPU time, without its jobs."},
    /* clang-format on */
};

static const double bounds_s[] = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                  1,      2.5,   5,      10,    30,   60,    300,  900, 3600};

enum { CELL_INFINITY = COUNT_OF(bounds_s), CELL_SUM };

_Static_assert((int)CELL_SUM < METRIC_CELLS && (int)STATUS_COUNT <= METRIC_CELLS, "Add cells.");

void metrics_count(Metrics *metrics, Metric metric, unsigned label) {
    metrics->cells[metric][label]++;
}

void metrics_set(Metrics *metrics, Metric metric, unsigned label, double value) {
    metrics->cells[metric][label] = value;
}

void metrics_observe(Metrics *metrics, Metric metric, int64_t microseconds) {
    double seconds = (double)microseconds / 1e6;
    size_t bucket = 0;
    while (bucket < CELL_INFINITY && seconds > bounds_s[bucket])
        bucket++;
    metrics->cells[metric][bucket]++;
    metrics->cells[metric][CELL_SUM] += seconds;
}

static void measure_process(Metrics *metrics) {
    metrics_set(metrics, METRIC_BUILD_INFO, 0, 1);
    metrics_set(metrics, METRIC_CPU_TIME, 0, (double)clock_read_us(CLOCK_PROCESS_CPUTIME_ID) / 1e6);

    AUTO(buffer_clear) Buffer statm = {0};
    const char *resident = file_read(AT_FDCWD, "/proc/self/statm", 4096, &statm) < 0
                               ? NULL
                               : strchr(buffer_bytes(&statm).data, ' ');
    if (resident)
        metrics_set(metrics, METRIC_MEMORY, 0, strtod(resident, NULL) * getpagesize());

    DIR *descriptors = opendir("/proc/self/fd");
    if (descriptors) {
        int count = -3; /* ".", ".." and the folder itself. */
        while (readdir(descriptors))
            count++;
        closedir(descriptors);
        metrics_set(metrics, METRIC_DESCRIPTORS, 0, count);
    }
}

static void print_histogram(const char *name, const double *cells, Buffer *out) {
    double count = 0;
    for (size_t i = 0; i < CELL_INFINITY; i++) {
        count += cells[i];
        buffer_printf(out, "%s_bucket{le=\"%g\"} %.15g\n", name, bounds_s[i], count);
    }
    count += cells[CELL_INFINITY];
    buffer_printf(out, "%s_bucket{le=\"+Inf\"} %.15g\n", name, count);
    buffer_printf(out, "%s_sum %.15g\n%s_count %.15g\n", name, cells[CELL_SUM], name, count);
}

void metrics_print(Metrics *metrics, Buffer *out) {
    static const char *const kinds[] = {"counter", "gauge", "histogram"};
    measure_process(metrics);
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        const struct Row *row = &table[i];
        const double *cells = metrics->cells[i];
        buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", row->name, row->help, row->name,
                      kinds[row->kind]);
        if (row->kind == HISTOGRAM)
            print_histogram(row->name, cells, out);
        else if (!row->label.name)
            buffer_printf(out, "%s %.15g\n", row->name, cells[0]);
        for (unsigned value = 0; value < row->label.count; value++)
            buffer_printf(out, "%s{%s=\"%s\"} %.15g\n", row->name, row->label.name,
                          row->label.value(value), cells[value]);
    }
}
