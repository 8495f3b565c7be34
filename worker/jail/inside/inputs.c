#include "worker/jail/inside/inputs.h"

#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "worker/jail/inside/space.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

/* The functions here return -1 and set errno. */

typedef struct Inputs {
    int keeper;
    int workspace, scratch; /* Through the hidden root: both writable, and on one mount. */
    bool scratch_exec;
    JailOwner owner; /* The job. */
} Inputs;

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int make_folder(int parent, const char *name, JailOwner owner) {
    bool is_new = mkdirat(parent, name, 0755) == 0;
    if (is_new ? fchownat(parent, name, owner.uid, owner.gid, AT_SYMLINK_NOFOLLOW) < 0
               : errno != EEXIST)
        return -1;
    return kernel_open_beneath(parent, name, O_PATH | O_DIRECTORY, 0);
}

/* Opens the folder that holds `path`, and makes what is missing on the way. */
static int open_parent(int top, const char *path, JailOwner owner) {
    int folder = fcntl(top, F_DUPFD_CLOEXEC, 0);
    for (const char *slash; folder >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        char name[NAME_MAX + 1];
        AUTO(close) int parent = folder;
        folder = make_folder(parent, FORMAT(name, "%.*s", (int)(slash - path), path), owner);
    }
    return folder;
}

static int fetch_blob(const Inputs *inputs, const char *digest) {
    /* The answer has a socket to itself, since START may be waiting on the keeper's. */
    int sockets[2];
    must_pair(sockets);
    AUTO(close) int answer = sockets[0];
    AUTO(jail_message_close) JailMessage request = jail_message(JAIL_MESSAGE_BLOB);
    request.fds[JAIL_SLOT_OBJECT] = sockets[1];
    FORMAT(request.digest, "%s", digest);
    must_send(inputs->keeper, &request);
    return must_receive(answer, JAIL_MESSAGE_SHARED).fds[JAIL_SLOT_OBJECT];
}

static int copy_blob(const Inputs *inputs, const char *digest, int to) {
    char path[32];
    AUTO(close) int blob = fetch_blob(inputs, digest);
    AUTO(close) int from = open(FORMAT(path, "/proc/self/fd/%d", blob), O_RDONLY | O_CLOEXEC);
    must(from, "read blob %s", digest);
    ssize_t copied;
    do
        copied = sendfile(to, from, NULL, INT_MAX);
    while (copied > 0);
    return (int)copied;
}

static int make_file(const Inputs *inputs, int parent, const JailPlanEntry *entry, mode_t mode) {
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    AUTO(close) int fd = openat(parent, base_name(entry->path), flags, mode);
    if (fd < 0)
        return -1;
    if (entry->file.kind == JAIL_FILE_REGULAR)
        return kernel_write_all(fd, entry->content, entry->file.size);
    return entry->file.writable ? copy_blob(inputs, entry->content, fd) : 0;
}

static int place_writable(const Inputs *inputs, const JailPlanEntry *entry) {
    const char *name = base_name(entry->path);
    AUTO(close) int parent = open_parent(inputs->scratch, entry->path, inputs->owner);
    if (parent < 0)
        return -1;
    if (entry->file.kind == JAIL_FILE_FOLDER) {
        AUTO(close) int folder = make_folder(parent, name, inputs->owner);
        return folder < 0 ? -1 : fchmodat(parent, name, entry->file.mode, 0);
    }
    int result = entry->file.kind == JAIL_FILE_SYMLINK
                     ? symlinkat(entry->content, parent, name)
                     : make_file(inputs, parent, entry, entry->file.mode);
    return result < 0
               ? -1
               : fchownat(parent, name, inputs->owner.uid, inputs->owner.gid, AT_SYMLINK_NOFOLLOW);
}

/* The file as the job will see it, mounts included. */
static int open_in_view(const char *top_path, const char *path) {
    AUTO(close) int top = must(open(top_path, O_PATH | O_CLOEXEC), "open %s", top_path);
    return must(kernel_open_beneath(top, path, O_PATH, 0), "find an input in %s", top_path);
}

static void mount_input(const Inputs *inputs, const JailPlanEntry *entry) {
    if (entry->file.kind == JAIL_FILE_BLOB) {
        AUTO(close) int blob = fetch_blob(inputs, entry->content);
        AUTO(close) int place = open_in_view(JAIL_WORKSPACE, entry->path);
        struct mount_attr noexec = {.attr_set = MOUNT_ATTR_NOEXEC};
        must(kernel_mount_attach(blob, place, ""), "mount a blob");
        if (!(entry->file.mode & S_IXUSR))
            must(mount_setattr(blob, "", AT_EMPTY_PATH, &noexec, sizeof noexec), "mount a blob");
    }
    AUTO(close) int source = open_in_view(JAIL_WORKSPACE, entry->path);
    AUTO(close) int target = open_in_view(JAIL_SCRATCH, entry->path);
    AUTO(close) int copy = must(kernel_mount_copy(source, KERNEL_READ_ONLY), "mount an input");
    must(kernel_mount_attach(copy, target, ""), "mount an input");
}

static int place_read_only(const Inputs *inputs, const JailPlanEntry *entry) {
    const char *name = base_name(entry->path);
    bool is_blob = entry->file.kind == JAIL_FILE_BLOB, is_program = entry->file.mode & S_IXUSR;
    AUTO(close) int home = open_parent(inputs->workspace, entry->path, (JailOwner){0});
    AUTO(close) int twin = home < 0 ? -1 : open_parent(inputs->scratch, entry->path, inputs->owner);
    if (twin < 0 || make_file(inputs, home, entry, is_blob ? 0 : entry->file.mode & 0555) < 0 ||
        linkat(home, name, twin, name, 0) < 0)
        return -1;
    if (is_blob || (is_program && !inputs->scratch_exec))
        mount_input(inputs, entry);
    return 0;
}

static int set_time(const Inputs *inputs, const JailPlanEntry *entry) {
    const int64_t second = 1000000000, ns = entry->file.mtime_ns;
    int64_t rest = ns % second, borrowed = rest < 0; /* A time before 1970 rounds down too. */
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                               {ns / second - borrowed, rest + borrowed * second}};
    AUTO(close) int parent = open_parent(inputs->scratch, entry->path, inputs->owner);
    return parent < 0 ? -1 : utimensat(parent, base_name(entry->path), times, AT_SYMLINK_NOFOLLOW);
}

/* Read-only inputs do not count toward the scratch limit. Returns whether there are any. */
static bool make_room(int space, JailPlan plan, uint64_t scratch_bytes) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), bytes = 0, inodes = 0;
    JailPlanEntry entry;
    int more;
    while ((more = jail_plan_next(&plan, &entry)) > 0) {
        if (entry.file.writable)
            continue;
        if (entry.file.kind == JAIL_FILE_REGULAR)
            bytes += (entry.file.size + page - 1) / page * page;
        for (const char *part = entry.path; part; part = strchr(part + 1, '/'))
            inodes += 2;
    }
    if (more < 0)
        must_fail(EBADMSG, "the list of the job's files is malformed");
    space_limit(space, scratch_bytes, bytes, inodes);
    return inodes > 0;
}

static int place_all(const Inputs *inputs, const JailPlan *plan) {
    JailPlanEntry entry;
    for (JailPlan files = *plan; jail_plan_next(&files, &entry) > 0;)
        if ((entry.file.writable ? place_writable : place_read_only)(inputs, &entry) < 0)
            return -1;
    /* Last, because adding a file changes its folder's time. */
    for (JailPlan files = *plan; jail_plan_next(&files, &entry) > 0;)
        if (entry.file.mtime_ns && set_time(inputs, &entry) < 0)
            return -1;
    return 0;
}

int inputs_place(int space, const JailOpening *opening, const JailPlan *plan, JailOwner owner,
                 int keeper) {
    bool has_read_only = make_room(space, *plan, opening->limits.scratch_bytes);
    if (opening->scratch_exec)
        space_allow_exec();
    if (!plan->files_left)
        return 0;
    AUTO(close) int workspace = has_read_only ? space_add_workspace(space) : -1;
    AUTO(close) int scratch = must(openat(space, "scratch", O_PATH), "open scratch");
    Inputs inputs = {keeper, workspace, scratch, opening->scratch_exec, owner};
    return place_all(&inputs, plan) < 0 ? -errno : 0;
}
