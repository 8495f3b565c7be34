#include "worker/jail/inside/cpus.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define CPU_FOLDER "devices/system/cpu"

/* What is read from the files that are about to be covered. */
typedef struct CpuModel {
    char info[8192]; /* The first CPU's lines in /proc/cpuinfo. */
    unsigned possible;
} CpuModel;

unsigned cpus_count(void) {
    cpu_set_t own;
    must(sched_getaffinity(0, sizeof own, &own), "count the job's CPUs");
    return (unsigned)CPU_COUNT(&own);
}

static void read_model(CpuModel *model) {
    must(kernel_read(AT_FDCWD, "/proc/cpuinfo", model->info, sizeof model->info),
         "read /proc/cpuinfo");
    char *end = strstr(model->info, "\n\n");
    if (end)
        end[1] = '\0';
    model->possible = (unsigned)sysconf(_SC_NPROCESSORS_CONF);
}

static FILE *create(int folder, const char *path) {
    FILE *out = fdopen(openat(folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444), "w");
    must(out ? 0 : -1, "make /sys/%s", path);
    return out;
}

static void finish(FILE *out) {
    must(ferror(out) ? -1 : fclose(out), "describe the CPUs");
}

static void write_range(int folder, const char *path, unsigned count) {
    FILE *out = create(folder, path);
    fprintf(out, count > 1 ? "0-%u\n" : "%u\n", count - 1);
    finish(out);
}

/* As one core of a chip that has `count`. */
static void write_info(FILE *out, const char *line, unsigned cpu, unsigned count) {
    const struct {
        const char *key;
        unsigned value;
    } own[] = {{"processor\t", cpu},      {"core id\t", cpu},    {"apicid\t", cpu},
               {"initial apicid\t", cpu}, {"siblings\t", count}, {"cpu cores\t", count}};
    for (const char *end; (end = strchr(line, '\n')); line = end + 1) {
        size_t i = 0;
        while (i < COUNT_OF(own) && strncmp(line, own[i].key, strlen(own[i].key)) != 0)
            i++;
        if (i < COUNT_OF(own))
            fprintf(out, "%.*s: %u\n", (int)strcspn(line, ":\n"), line, own[i].value);
        else
            fprintf(out, "%.*s\n", (int)(end - line), line);
    }
    fputc('\n', out);
}

static void write_files(const char *sys, const CpuModel *model, unsigned count) {
    AUTO(close) int top = must(open(sys, O_PATH | O_CLOEXEC), "open /sys");
    const char *const folders[] = {"proc", "devices", "devices/system", CPU_FOLDER};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        must(mkdirat(top, folders[i], 0755), "make /sys/%s", folders[i]);
    write_range(top, CPU_FOLDER "/online", count);
    write_range(top, CPU_FOLDER "/present", count);
    /* Allocators size a table by this one, and index it by the real CPU that they find themselves
     * on. */
    write_range(top, CPU_FOLDER "/possible", MAX(count, model->possible));

    FILE *info = create(top, "proc/cpuinfo"), *times = create(top, "proc/stat");
    fputs("cpu  0 0 0 0 0 0 0 0 0 0\n", times);
    for (unsigned cpu = 0; cpu < count; cpu++) {
        char path[64];
        must(mkdirat(top, FORMAT(path, CPU_FOLDER "/cpu%u", cpu), 0755), "describe the CPUs");
        write_info(info, model->info, cpu, count);
        fprintf(times, "cpu%u 0 0 0 0 0 0 0 0 0 0\n", cpu);
    }
    struct timespec up;
    clock_gettime(CLOCK_BOOTTIME, &up);
    fprintf(
        times,
        "intr 0\nctxt 0\nbtime %lld\nprocesses 0\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n",
        (long long)(time(NULL) - up.tv_sec));
    finish(info);
    finish(times);
}

void cpus_describe(const char *sys, unsigned count) {
    CpuModel model;
    read_model(&model);
    write_files(sys, &model, count);
}

void cpus_show(unsigned count) {
    if (count > 1) {
        CpuModel model;
        read_model(&model);
        must(mount("cpus", "/sys", "tmpfs", MS_NOEXEC, "mode=755"), "mount /sys");
        write_files("/sys", &model, count);
        must(kernel_mount_change("/sys", 0, KERNEL_READ_ONLY, 0), "make /sys read-only");
    }
    must(mount("/sys/proc/cpuinfo", "/proc/cpuinfo", NULL, MS_BIND, NULL), "cover /proc/cpuinfo");
    must(mount("/sys/proc/stat", "/proc/stat", NULL, MS_BIND, NULL), "cover /proc/stat");
}
