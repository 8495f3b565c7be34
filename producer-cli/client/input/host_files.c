#include "producer-cli/client/input/host_files.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* Leaves half of a job for its code and the rest. */
#define INLINE_MAX_BYTES (JOB_MAX_BYTES / 2)
/* A pipe cannot be measured first, so it is held in memory. */
#define PIPE_MAX_BYTES (256 * MIB)

static int describe(HostFiles *host, int fd, json_t *entry, Error *error) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(error, "cannot be read");
    bool regular = S_ISREG(status.st_mode);
    if (regular && status.st_mode & S_IXUSR)
        json_object_set_new(entry, "executable", json_true());

    size_t size = (size_t)status.st_size;
    if (regular && size > 0 &&
        (large_data_prefers(host->large, size) || host->inline_bytes + size > INLINE_MAX_BYTES)) {
        Blob blob;
        int r = large_data_put_file(host->large, fd, &blob, error);
        return r < 0 ? r : json_object_set_new(entry, "blob", json_string(blob.digest));
    }
    AUTO(buffer_clear) Buffer data = {0};
    AUTO(buffer_clear) Buffer encoded = {0};
    int r = fd_read_all(fd, PIPE_MAX_BYTES, &data);
    if (r < 0)
        return error_set(error, r, "cannot be read: %s", strerror(-r));
    host->inline_bytes += data.size;
    base64_append(&encoded, buffer_bytes(&data));
    return json_object_set_new(entry, "base64", json_string(buffer_bytes(&encoded).data));
}

static int add_file(HostFiles *host, json_t *files, Pair file, Error *error) {
    const char *path = file.value;
    if (json_object_size(files) >= JOB_MAX_FILES)
        return error_set(error, -E2BIG, "a job takes at most %d files", JOB_MAX_FILES);
    if (json_object_get(files, file.name))
        return error_set(error, -EEXIST, "two files are named %s; rename one with PATH:NAME",
                         file.name);
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "%s", path);
    json_t *entry = json_object();
    if (json_object_set_new(files, file.name, entry) < 0)
        return error_set(error, -EINVAL, "the name of %s is not UTF-8", path);
    int r = describe(host, fd, entry, error);
    return r < 0 ? error_wrap(error, r, "%s", path) : 0;
}

/* An agent may have written the folder, so a link in it must not hand over the caller's files. */
static bool links_to_file_within(const char *link, const char *root) {
    AUTO(free) char *target = realpath(link, NULL);
    struct stat status;
    return target && text_starts_with(target, root) && target[strlen(root)] == '/' &&
           stat(target, &status) == 0 && S_ISREG(status.st_mode);
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int add_folder(HostFiles *host, json_t *files, Pair folder, Error *error) {
    AUTO(free) char *root = realpath(folder.value, NULL);
    FTS *walk = root ? fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name) : NULL;
    if (!walk)
        return error_errno(error, "%s", folder.value);
    int r = 0;
    for (FTSENT *entry; r == 0 && (entry = fts_read(walk));) {
        const char *path = entry->fts_path;
        int kind = entry->fts_info;
        if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) {
            r = error_set(error, -entry->fts_errno, "%s: %s", path, strerror(entry->fts_errno));
        } else if (kind == FTS_F || (kind == FTS_SL && links_to_file_within(path, root))) {
            AUTO(free) char *name = xasprintf("%s%s", folder.name, path + strlen(root));
            r = add_file(host, files, (Pair){name + !folder.name[0], path}, error);
        } else if (kind != FTS_D && kind != FTS_DP) {
            say("left out %s: it is not a regular file of that folder", path);
        }
    }
    fts_close(walk);
    return r;
}

/* Drops "./" and trailing slashes. The current folder becomes "". */
static char *tidy(char *name) {
    for (size_t size = strlen(name); size > 1 && name[size - 1] == '/'; size--)
        name[size - 1] = '\0';
    while (text_starts_with(name, "./"))
        name += 2;
    return name + text_equal(name, ".");
}

/* A relative path keeps its spelling, so a script finds the file where it does here. */
static const char *default_name(char *path) {
    char *name = tidy(path);
    bool climbs = text_starts_with(name, "../") || strstr(name, "/../");
    if (name[0] == '/' || climbs)
        name = strrchr(name, '/') + 1;
    return text_equal(name, "..") ? "" : name;
}

int host_files_add(HostFiles *host, json_t *files, const char *given, Error *error) {
    AUTO(free) char *path = xstrdup(given);
    AUTO(free) char *spelling = xstrdup(given);
    char *colon = access(path, F_OK) == 0 ? NULL : strrchr(path, ':');
    if (colon)
        *colon = '\0';
    Pair source = {colon ? tidy(colon + 1) : default_name(spelling), path};

    struct stat status;
    if (stat(path, &status) < 0)
        return error_errno(error, "%s", path);
    return (S_ISDIR(status.st_mode) ? add_folder : add_file)(host, files, source, error);
}
