#include "worker/run/step/inputs.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "common/base/text.h"

/* Libraries size their pools by the host's CPUs, which a jail's limits do not change. */
static const char *const thread_count_variables[] = {
    "OMP_NUM_THREADS",   "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",  "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS", "GOMAXPROCS",           "PYTHON_CPU_COUNT",
};

BlobHold *inputs_blob_hold(Task *task) {
    const Settings *settings = task->host->policy.settings;
    if (!task->blobs)
        task->blobs = blob_hold_new(task->host->blob_store, settings->state_dir,
                                    (uint64_t)settings->blob_cache_bytes);
    return task->blobs;
}

static void fail_to_fetch(Task *task, RunResult *run, const char *refusal, const Error *error) {
    run_result_set(&task->result->arena, run, refusal ? STATUS_REJECTED : STATUS_ERROR,
                   refusal ? refusal : "blob_store_failed", "%s.", error->text);
}

int inputs_open_blob(Task *task, const char *digest, RunResult *run) {
    Error error;
    int fd = blob_hold_open(inputs_blob_hold(task), digest, &error);
    if (fd < 0)
        fail_to_fetch(task, run, blob_refusal(fd), &error);
    return fd < 0 ? -1 : fd;
}

int inputs_open(Task *task, Content content, RunResult *run) {
    if (content.blob)
        return inputs_open_blob(task, content.blob, run);
    /* Sealed, or the job could fill it with more than its scratch allows. */
    AUTO(close) int fd = memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && fd_write_all(fd, content.bytes) == 0 && lseek(fd, 0, SEEK_SET) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
        return fd_take(&fd);
    run_result_set(&task->result->arena, run, STATUS_ERROR, "host_failed",
                   "The worker could not hold the job's input: %m.");
    return -1;
}

static bool name_is_taken(JailFiles files, const char *name) {
    size_t size = strlen(name);
    FOR_EACH (file, files)
        if (strncmp(file->path, name, size) == 0 && strchr("/", file->path[size]))
            return true;
    return false;
}

/* The code gives way to a file of the same name, which it may well mean to import. */
static void add_code(Task *task) {
    const char *name = task->plan.language->file;
    for (int n = 1; name_is_taken(task->files, name); n++)
        name = arena_printf(&task->arena, "job%d_%s", n, task->plan.language->file);
    task->code_file = name;
    *LIST_ADD(&task->arena, &task->files) =
        (JailFile){.path = name, .content = task->job->code, .writable = true};
}

static bool add_snapshot(Task *task) {
    Error error;
    int code = snapshot_restore(inputs_blob_hold(task), task->job->snapshot.from,
                                (uint64_t)task->plan.files_bytes, &task->arena, &task->files,
                                &task->restored, &error);
    if (code < 0)
        fail_to_fetch(task, &task->result->run, snapshot_refusal(code), &error);
    return code >= 0;
}

bool inputs_gather_files(Task *task) {
    FOR_EACH (given, task->job->files) {
        JailFile file = {.path = given->path,
                         .content = given->content.bytes,
                         .executable = given->executable,
                         .writable = given->writable};
        if (given->content.blob) {
            AUTO(close) int fd = inputs_open_blob(task, given->content.blob, &task->result->run);
            if (fd < 0)
                return false;
            file.kind = JAIL_FILE_BLOB;
            file.content = bytes_of(digest_hex(given->content.blob));
        }
        *LIST_ADD(&task->arena, &task->files) = file;
    }
    if (task->job->snapshot.from && !add_snapshot(task))
        return false;
    if (task->plan.language)
        add_code(task);
    return true;
}

void environment_merge(Pairs *env, Pairs more, Arena *arena) {
    FOR_EACH (variable, more) {
        size_t i = 0;
        while (i < env->count && !text_equal(env->items[i].name, variable->name))
            i++;
        if (i < env->count)
            env->items[i] = *variable;
        else
            *LIST_ADD(arena, env) = *variable;
    }
}

Pairs inputs_base_environment(const Task *task, const Limits *limits, Arena *arena) {
    Pairs env = {0};
    *LIST_ADD(arena, &env) =
        (Pair){"PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"};
    *LIST_ADD(arena, &env) = (Pair){"LANG", "C.UTF-8"};
    const char *threads = arena_printf(arena, "%d", (int)ceil(limits->cpus.value));
    for (size_t i = 0; i < COUNT_OF(thread_count_variables); i++)
        *LIST_ADD(arena, &env) = (Pair){thread_count_variables[i], threads};
    environment_merge(&env, task->image->env, arena);

    /* An image's own values for these would name a user and folders that a job does not have. */
    Pair identity[] = {{"HOME", JAIL_HOME}, {"USER", JAIL_USER}, {"TMPDIR", "/tmp"}};
    environment_merge(&env, (Pairs){identity, COUNT_OF(identity)}, arena);
    if (task->plan.language)
        environment_merge(&env, task->plan.language->env, arena);
    return env;
}

Strings environment_strings(Pairs env, Arena *arena) {
    Strings strings = {0};
    FOR_EACH (variable, env)
        *LIST_ADD(arena, &strings) = arena_printf(arena, "%s=%s", variable->name, variable->value);
    return strings;
}
