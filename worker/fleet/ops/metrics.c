#include "worker/fleet/ops/metrics.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/kafka/mark.h"
#include "worker/fleet/ops/health.h"

typedef enum MetricKind { COUNTER, GAUGE, HISTOGRAM } MetricKind;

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
    return service_name((Upstream)index);
}

static const char *version_value(UNUSED unsigned index) {
    return MAYFLY_VERSION;
}

#define PLAIN NULL
#define BY_STATUS "status", STATUS_SKIPPED, status_value
#define BY_LANE "lane", LANE_COUNT, lane_value
#define BY_SERVICE "service", SERVICE_COUNT, service_value
#define BY_VERSION "version", 1, version_value
#define METRIC_ROW(id, name, kind, label, help) {name, kind, help, {label}},

static const struct MetricRow {
    const char *name;
    MetricKind kind;
    const char *help;
    Label label;
} table[] = {METRICS(METRIC_ROW)};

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
        const struct MetricRow *row = &table[i];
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
