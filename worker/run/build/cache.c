/* An entry is a folder that holds "report", which no jail sees, and "tree", which is JAIL_BUILD. */
#include "worker/run/build/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "worker/run/build/script.h"
#include "worker/run/files/layer.h"
#include "worker/run/files/mapping.h"

enum {
    MAX_ENTRY_FILES = 10000,
    ENTRY_SHARE = 8, /* One entry takes at most this part of the cache. */
    ENTRY_OVERHEAD_BYTES = 16384,
    SWEEP_SHARE = 16,   /* The cache is swept once it has grown by this part, */
    SWEEP_ENTRIES = 64, /* or by this many entries. */
    SHELL_CANNOT_EXECUTE = 126,
};

/* The message, stdout and stderr follow it. An entry is read only by the release that wrote it. */
typedef struct KeptReport {
    int64_t exit_code, wall_ms, cpu_ms, peak_memory_bytes, spent_ms;
    size_t sizes[3];
} KeptReport;

typedef struct Lookup {
    Built *built;
    StepContext *context;
    const BuildRecipe *recipe;
    RunResult *report;
    uint64_t max_bytes;
    int64_t give_up_ms;
    bool has_waited, has_run;
    uint64_t bytes_added;
} Lookup;

static void add_bytes(Hasher *key, Bytes part) {
    hasher_add(key, &part.size, sizeof part.size);
    hasher_add(key, part.data, part.size);
}

static void add_words(Hasher *key, Strings words) {
    hasher_add(key, &words.count, sizeof words.count);
    FOR_EACH (word, words)
        add_bytes(key, bytes_of(*word));
}

/* Entries are not synced to disk, so those from before a power cut must not be found. */
static int add_boot(Hasher *key) {
    char id[36];
    AUTO(close) int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (read(fd, id, sizeof id) != sizeof id)
        return -EIO;
    hasher_add(key, id, sizeof id);
    return 0;
}

static int make_key(const StepContext *context, const BuildRecipe *recipe, Sha256 *out) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(hasher_free) Hasher *key = hasher_new();
    const Step *step = recipe->step;
    const Limits *limits = step->limits;
    const char *terms[] = {
        "build 1 " HOOKS_SHA256,
        recipe->tenant ?: "",
        context->image->digest,
        runtime_name(context->plan->runtime),
        step->layer ?: "",
        step->language->speed_up ?: "",
        step->language->out_of_memory ?: "",
        arena_printf(&arena, "%a", limits->cpus.value),
    };
    add_words(key, (Strings){terms, COUNT_OF(terms)});
    const int64_t bounds[] = {
        limits->timeout_ms.value,   long_or(limits->cpu_time_ms, 0), limits->memory_bytes.value,
        limits->processes.value,    limits->scratch_bytes.value,     limits->stack_bytes.value,
        limits->output_bytes.value,
    };
    hasher_add(key, bounds, sizeof bounds);
    add_words(key, step->argv);
    add_words(key, environment_of(context, step->language, limits, &step->variables, &arena));
    Strings masked = {0}; /* The build has no secrets, but its output is masked for them. */
    FOR_EACH (secret, context->plan->secrets)
        *LIST_ADD(&arena, &masked) = secret->name;
    add_words(key, masked);
    FOR_EACH (file, step->files) {
        const int64_t traits[] = {file->kind, file->executable, file->writable, file->mode,
                                  file->mtime_ns};
        add_bytes(key, bytes_of(file->path));
        hasher_add(key, traits, sizeof traits);
        add_bytes(key, file->content);
    }
    int code = add_boot(key);
    *out = hasher_finish(key);
    return code;
}

/* Whether the same build would always end in this way. */
static bool is_worth_keeping(const RunResult *report) {
    return (report->status == STATUS_OK || report->status == STATUS_FAILED) &&
           report->limits_hit.count == 0 && report->exit_code.value < SHELL_CANNOT_EXECUTE;
}

static int write_report(int entry_fd, const RunResult *report, int64_t spent_ms, uint64_t *bytes) {
    const Bytes parts[] = {bytes_of(report->message), report->out.kept, report->err.kept};
    KeptReport kept = {
        report->exit_code.value,   report->wall_ms, report->cpu_ms,
        report->peak_memory_bytes, spent_ms,        {parts[0].size, parts[1].size, parts[2].size}};
    AUTO(buffer_clear) Buffer whole = {0};
    buffer_append(&whole, (const char *)&kept, sizeof kept);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buffer_append(&whole, parts[i].data, parts[i].size);
    *bytes += whole.size;
    AUTO(close) int fd = openat(entry_fd, "report", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : fd_write_all(fd, buffer_bytes(&whole));
}

static bool read_report(const Lookup *lookup) {
    StepContext *context = lookup->context;
    AUTO(free) char *path = xasprintf("%s/report", lookup->built->key.hex);
    AUTO(close) int fd = openat(shelf_dir_fd(lookup->built->shelf), path, O_RDONLY | O_CLOEXEC);
    AUTO(mapping_clear) Mapping file = {0};
    KeptReport kept;
    if (fd < 0 || mapping_open(&file, fd) < 0 || file.bytes.size < sizeof kept)
        return false;
    memcpy(&kept, file.bytes.data, sizeof kept);
    if (kept.spent_ms >= context->plan->total_timeout_ms - context->spent_ms)
        return false; /* It would not have ended in this job's time. */
    Bytes parts[COUNT_OF(kept.sizes)];
    for (size_t i = 0, at = sizeof kept; i < COUNT_OF(parts); at += kept.sizes[i++]) {
        if (kept.sizes[i] > file.bytes.size - at)
            return false;
        parts[i] = arena_bytes(context->texts, (Bytes){file.bytes.data + at, kept.sizes[i]});
    }
    *lookup->report = (RunResult){.exit_code = some_long(kept.exit_code),
                                  .out = {parts[1], (int64_t)parts[1].size},
                                  .err = {parts[2], (int64_t)parts[2].size},
                                  .wall_ms = kept.wall_ms,
                                  .cpu_ms = kept.cpu_ms,
                                  .peak_memory_bytes = kept.peak_memory_bytes};
    run_result_set(context->texts, lookup->report, kept.exit_code ? STATUS_FAILED : STATUS_OK,
                   kept.exit_code ? "exit_code" : "ok", "%s", parts[0].data);
    context->spent_ms += kept.spent_ms;
    return true;
}

static void run_build(Lookup *lookup) {
    lookup->built->jail = lookup->recipe->run(lookup->recipe->argument, lookup->report);
    lookup->has_run = true;
}

static int copy_output(const Lookup *lookup, int entry_fd, uint64_t *bytes, Error *error) {
    if (mkdirat(entry_fd, "tree", 0700) < 0 || fchmodat(entry_fd, "tree", 0755, 0) < 0)
        return error_errno(error, "cannot write in the build cache");
    TreeSize limit = {lookup->max_bytes / ENTRY_SHARE, MAX_ENTRY_FILES};
    return layer_copy(lookup->built->jail, SCRIPT_OUT, entry_fd, "tree/" SCRIPT_OUT, limit, bytes,
                      error);
}

static int make_entry(void *argument, int dir_fd, const char *name, uint64_t *bytes, Error *error) {
    Lookup *lookup = argument;
    /* The job before us kept nothing. Those who waited for it should not now queue up. */
    if (lookup->has_waited)
        return -EAGAIN;
    int64_t before_ms = lookup->context->spent_ms;
    run_build(lookup);
    if (!is_worth_keeping(lookup->report) || mkdirat(dir_fd, name, 0700) < 0)
        return -ENOEXEC;
    AUTO(close) int entry_fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int code =
        lookup->report->status == STATUS_OK ? copy_output(lookup, entry_fd, bytes, error) : 0;
    if (code == 0)
        code = write_report(entry_fd, lookup->report, lookup->context->spent_ms - before_ms, bytes);
    lookup->bytes_added = *bytes += ENTRY_OVERHEAD_BYTES;
    return code;
}

static bool stops_waiting(void *argument) {
    Lookup *lookup = argument;
    lookup->has_waited = true;
    return clock_steady_ms() > lookup->give_up_ms || context_is_cancelled(lookup->context);
}

/* A sweep reads the whole folder, which takes longer than building a small program. */
static void sweep_when_due(const Lookup *lookup) {
    static atomic_uint_fast64_t entries, bytes;
    uint64_t growth = atomic_fetch_add(&bytes, lookup->bytes_added) + lookup->bytes_added;
    if (atomic_fetch_add(&entries, 1) % SWEEP_ENTRIES == 0 ||
        growth >= lookup->max_bytes / SWEEP_SHARE) {
        bytes = 0;
        shelf_sweep(lookup->built->shelf);
    }
}

static bool look_up(Lookup *lookup) {
    Built *built = lookup->built;
    const char *state_dir = lookup->context->services->policy->settings->state_dir;
    ShelfMaker maker = {make_entry, stops_waiting, lookup, .sweeps_itself = true};
    Error error;
    if (lookup->max_bytes == 0 || make_key(lookup->context, lookup->recipe, &built->key) < 0 ||
        shelf_open(state_dir, "builds", lookup->max_bytes, &built->shelf, &error) < 0 ||
        shelf_obtain(built->shelf, built->key.hex, &maker, &error) < 0)
        return false;
    if (!lookup->has_run)
        return built->reused = read_report(lookup);
    jail_close(TAKE(built->jail));
    sweep_when_due(lookup);
    return true;
}

void built_obtain(Built *built, StepContext *context, const BuildRecipe *recipe,
                  RunResult *report) {
    int64_t patience_ms =
        MIN(recipe->step->limits->timeout_ms.value, context->plan->total_timeout_ms);
    Lookup lookup = {built,
                     context,
                     recipe,
                     report,
                     (uint64_t)context->services->policy->settings->build_cache_bytes,
                     clock_steady_ms() + patience_ms * (1 + STEP_GRACE_FACTOR)};
    if (look_up(&lookup))
        return;
    shelf_free(TAKE(built->shelf));
    if (!lookup.has_run)
        run_build(&lookup);
}

void built_show(const Built *built, Step *step) {
    step->build = built->jail;
    step->kept_build = built->shelf ? built->key.hex : NULL;
}

void built_clear(Built *built) {
    if (built->jail)
        jail_close(TAKE(built->jail));
    shelf_free(TAKE(built->shelf));
}
