#include "worker/jail/inside/space.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define MOUNT_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

enum {
    BYTES_PER_INODE = 4096,
    INODES_MIN = 1024,
    PARTS_ON_DISK = 2,
    USUAL_BYTES = 128 << 20, /* So that most jobs need not wait for a change. */
};

/* Scratch is last, because it covers the root from which the others are taken. */
static const struct SpacePart {
    const char *name, *path;
    uid_t owner;
    mode_t mode;
} parts[] = {
    {"tmp", "/tmp", 0, 01777},
    {"home", JAIL_HOME, JAIL_UID, 0755},
    {"shm", "/dev/shm", 0, 01777},
    {"scratch", JAIL_SCRATCH, JAIL_UID, 0755},
};

static const struct SpacePart *first_part = parts;

int space_create(bool has_disk) {
    first_part += has_disk ? PARTS_ON_DISK : 0;
    char options[64];
    FORMAT(options, "mode=711,size=%d,nr_inodes=%d", USUAL_BYTES, USUAL_BYTES / BYTES_PER_INODE);
    must(mount("scratch", JAIL_SCRATCH, "tmpfs", MOUNT_FLAGS, options), "mount scratch");
    must(chdir(JAIL_SCRATCH), "enter scratch");
    for (const struct SpacePart *part = first_part; part < parts + COUNT_OF(parts); part++) {
        must(mkdir(part->name, part->mode), "make %s", part->path);
        must(part->owner ? chown(part->name, part->owner, part->owner) : 0, "own %s", part->path);
        must(mount(part->name, part->path, NULL, MS_BIND, NULL), "mount %s", part->path);
    }
    return must(open(".", O_PATH | O_DIRECTORY | O_CLOEXEC), "open scratch");
}

/* The copy of a mount has all the restrictions of its source, of which only noexec may go. */
void space_attach(int *mount_fd, const char *path) {
    if (*mount_fd < 0)
        return;
    must(kernel_mount_attach(*mount_fd, AT_FDCWD, path), "mount %s", path);
    must(kernel_mount_change(path, 0, KERNEL_READ_ONLY, MOUNT_ATTR_NOEXEC), "restrict %s", path);
    fd_close(mount_fd);
}

int space_add_workspace(int space) {
    must(mkdirat(space, "workspace", 0755), "make " JAIL_WORKSPACE);
    int folder = must(openat(space, "workspace", O_PATH | O_CLOEXEC), "open " JAIL_WORKSPACE);
    int view = must(kernel_mount_copy(folder, KERNEL_READ_ONLY), "show the inputs");
    space_attach(&view, JAIL_WORKSPACE);
    return folder;
}

void space_limit(int space, uint64_t bytes, uint64_t input_bytes, uint64_t input_inodes) {
    if (bytes == USUAL_BYTES && !input_inodes)
        return;
    uint64_t inodes = MAX(bytes / BYTES_PER_INODE, INODES_MIN) + input_inodes;
    char size[24], count[24];
    FORMAT(size, "%" PRIu64, bytes + input_bytes);
    FORMAT(count, "%" PRIu64, inodes);
    AUTO(close)
    int tmpfs = must(fspick(space, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC), "find scratch");
    must(fsconfig(tmpfs, FSCONFIG_SET_STRING, "size", size, 0), "size scratch");
    must(fsconfig(tmpfs, FSCONFIG_SET_STRING, "nr_inodes", count, 0), "size scratch");
    must(fsconfig(tmpfs, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0), "size scratch");
}

void space_allow_exec(void) {
    for (const struct SpacePart *part = first_part; part < parts + COUNT_OF(parts); part++)
        must(kernel_mount_change(part->path, 0, 0, MOUNT_ATTR_NOEXEC), "allow exec in scratch");
}

bool space_is_full(int space) {
    struct statfs usage;
    must(fstatfs(space, &usage), "measure scratch");
    return usage.f_bfree == 0 || usage.f_ffree == 0;
}

/* What is not the job's own is an input, and is open already. */
static void set_mode(int parent, const char *name, mode_t mode) {
    if (fchmodat(parent, name, mode, 0) < 0 && errno != EPERM)
        _exit(EXIT_FAILURE);
}

/* No process is left that could swap an entry for a link between the look and the change. */
static void expose(int parent, const char *name, unsigned depth) { // NOLINT(misc-no-recursion)
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    mode_t mode = status.st_mode & 0777;
    if (S_ISREG(status.st_mode)) {
        mode_t open_mode = mode | S_IROTH | (mode & S_IXUSR ? S_IXOTH : 0);
        if (status.st_uid != getuid() && mode == 0 && status.st_nlink > 1)
            unlinkat(parent, name, 0); /* A blob was mounted here. */
        else if (mode != open_mode)
            set_mode(parent, name, open_mode);
    } else if (S_ISDIR(status.st_mode)) {
        set_mode(parent, name, S_IRWXU);
        DIR *folder = NULL;
        if (depth <= JAIL_DEPTH_MAX)
            folder = fdopendir(kernel_open_beneath(parent, name, O_RDONLY | O_DIRECTORY, 0));
        for (const struct dirent *entry; folder && (entry = readdir(folder));)
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                expose(dirfd(folder), entry->d_name, depth + 1);
        if (folder)
            closedir(folder);
        set_mode(parent, name, mode | S_IROTH | S_IXOTH);
    }
}

/* The job's paths are walked by a process that has no more rights than the job had. */
int space_expose(int space, uid_t job_uid, int users) {
    pid_t walker = must(fork(), "start a process");
    if (walker == 0) {
        if (kernel_close_others((int[]){space, users}, 2) < 0 || kernel_become(job_uid) < 0 ||
            (users >= 0 && setns(users, CLONE_NEWUSER) < 0) ||
            kernel_keep_capabilities(users >= 0 ? 1 << CAP_FOWNER | 1 << CAP_DAC_OVERRIDE : 0) < 0)
            _exit(EXIT_FAILURE);
        expose(space, "scratch", 0);
        _exit(EXIT_SUCCESS);
    }
    int status;
    if (waitpid(walker, &status, 0) < 0 || status != 0)
        must_fail(EIO, "cannot open scratch to the worker");
    return must(kernel_open_beneath(space, "scratch", O_RDONLY | O_DIRECTORY, 0), "open scratch");
}
