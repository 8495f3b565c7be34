#include "producer-cli/client/records/open_jobs.h"

#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <time.h>

#include "common/base/io.h"
#include "common/base/json_exact.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/store/tree.h"
#include "producer-cli/client/host/caller.h"
#include "producer-cli/client/records/local_audit.h"

#define ENDED "ended"
#define JOURNAL ".journal"

enum { FAREWELL_LIFE_S = 86400, NAMES_MAX = 1 << 22 };

DEFINE_AUTO(FILE, fclose)

static OpenJobName name_of(const char *prefix, const char *address, const char *ending) {
    OpenJobName name;
    snprintf(name.text, sizeof name.text, "%s%.32s%s", prefix, sha256_of(bytes_of(address)).hex,
             ending);
    return name;
}

OpenJobName open_job_socket(const char *address) {
    return name_of("", address, ".socket");
}

OpenJobName open_job_journal(const char *address) {
    return name_of("", address, JOURNAL);
}

OpenJobName open_job_farewell(const char *address) {
    return name_of(ENDED "/", address, "");
}

struct sockaddr_un open_jobs_socket_address(int folder, const char *name) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder, name);
    return address;
}

static char *folder_path(const Settings *settings) {
    AUTO(free) char *audit = local_audit_path(settings);
    return xasprintf("%s.open", audit);
}

int open_jobs_find_folder(const Settings *settings) {
    AUTO(free) char *path = folder_path(settings);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* It belongs to whoever the worker will become. */
int open_jobs_make_folder(const Settings *settings) {
    AUTO(free) char *path = folder_path(settings);
    bool is_new = mkdir(path, S_IRWXU) == 0;
    AUTO(close) int fd = open_jobs_find_folder(settings);
    const struct passwd *user = is_new && settings->user ? getpwnam(settings->user) : NULL;
    if (fd >= 0 && is_new && (user ? fchown(fd, user->pw_uid, user->pw_gid) : caller_give(fd)) < 0)
        return -EPERM;
    return fd_take(&fd);
}

void open_job_end(int folder, const char *address, const char *farewell) {
    file_replace(folder, open_job_farewell(address).text, 0644, bytes_of(farewell));
    unlinkat(folder, open_job_socket(address).text, 0);
}

static Strings list_names(int folder, Arena *arena) {
    Strings names = {0};
    if (folder >= 0)
        tree_list(folder, NAMES_MAX, arena, &names);
    return names;
}

void open_jobs_drop_old_farewells(int folder) {
    mkdirat(folder, ENDED, S_IRWXU);
    AUTO(close) int ended = openat(folder, ENDED, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(arena_clear) Arena arena = {0};
    Strings names = list_names(ended, &arena);
    struct stat status;
    FOR_EACH (name, names)
        if (fstatat(ended, *name, &status, 0) == 0 &&
            time(NULL) - status.st_mtime > FAREWELL_LIFE_S)
            unlinkat(ended, *name, 0);
}

static json_t *read_json(FILE *journal) {
    AUTO(free) char *line = NULL;
    ssize_t size = getline(&line, &(size_t){0}, journal);
    return size > 0 ? json_exact_load((Bytes){line, (size_t)size}, 0, NULL) : NULL;
}

/* `is_orphan` says that no worker has it, and that we now do. */
static FILE *open_journal(int folder, const char *name, bool *is_orphan) {
    if (!text_ends_with(name, JOURNAL))
        return NULL;
    AUTO(close) int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    *is_orphan = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink ? fdopen(fd_take(&fd), "r") : NULL;
}

json_t *open_jobs_list(const Settings *settings) {
    AUTO(close) int folder = open_jobs_find_folder(settings);
    AUTO(arena_clear) Arena arena = {0};
    Strings names = list_names(folder, &arena);
    json_t *jobs = json_array();
    FOR_EACH (name, names) {
        bool is_orphan;
        AUTO(fclose) FILE *journal = open_journal(folder, *name, &is_orphan);
        if (journal && !is_orphan)
            json_array_append_new(jobs, read_json(journal));
    }
    return jobs;
}

static int write_audit(const Settings *settings, Job *job, const json_t *names, FILE *journal,
                       Error *error) {
    Result *result = result_new(job);
    result_set(result, STATUS_ERROR, "episode_lost",
               "The episode was lost with its worker, which died.");
    result->worker = "local";
    result->attempt = 1;
    AUTO(audit_free) Audit *audit = audit_new(job, result);
    audit->started_ms = some_long(json_integer_value(json_object_get(names, "started_ms")));
    AUTO(free) char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, journal) > 0;)
        call_records_take_line(&audit->calls, bytes_of(line), &audit->arena);
    LocalAudit file;
    int r = local_audit_open(&file, settings, error);
    if (r < 0)
        return r;
    r = local_audit_append(&file, audit, error);
    local_audit_close(&file);
    return r;
}

static void recover(const Settings *settings, int folder, const char *name, FILE *journal) {
    json_auto_t *names = read_json(journal);
    json_auto_t *description = read_json(journal);
    const char *address = json_string_value(json_object_get(names, "address")) ?: "";
    Job *job = NULL;
    Error error;
    if (description && job_from_json(description, &job, &error) == 0 &&
        write_audit(settings, job, names, journal, &error) < 0) {
        log_warning("episode %s was lost, and has no audit record yet: %s", address, error.text);
        return;
    }
    json_auto_t *lost = call_reply_lost(address);
    AUTO(free) char *farewell = json_dumps(lost, JSON_COMPACT);
    open_job_end(folder, address, farewell);
    unlinkat(folder, json_string_value(json_object_get(names, "socket")) ?: "", 0);
    unlinkat(folder, name, 0);
}

void open_jobs_recover(const Settings *settings) {
    AUTO(close) int folder = open_jobs_find_folder(settings);
    AUTO(arena_clear) Arena arena = {0};
    Strings names = list_names(folder, &arena);
    FOR_EACH (name, names) {
        bool is_orphan;
        AUTO(fclose) FILE *journal = open_journal(folder, *name, &is_orphan);
        if (journal && is_orphan)
            recover(settings, folder, *name, journal);
    }
}
