#include "worker/jail/launcher/disk.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define MKFS "/sbin/mkfs.ext4"

enum { ATTACH_ATTEMPTS = 1000, FULL_BLOCKS = 512 };

int disk_create(const char *folder, uint64_t bytes) {
    int file = must(open(folder, O_TMPFILE | O_EXCL | O_RDWR, 0600), "make a disk in %s", folder);
    must(ftruncate(file, (off_t)bytes), "size the jail's disk");
    /* Nothing on it has to survive a crash, so it gets no journal and no spare superblocks. */
    char path[32];
    char *argv[] = {MKFS,
                    "-qF",
                    "-b4096",
                    "-i8192",
                    "-m0",
                    "-O^has_journal,^resize_inode,sparse_super2",
                    "-Elazy_itable_init=1,nodiscard,num_backup_sb=0",
                    FORMAT(path, "/proc/self/fd/%d", file),
                    NULL};
    pid_t pid;
    int status = -1;
    errno = posix_spawn(&pid, MKFS, NULL, NULL, argv, (char *[]){NULL});
    must(errno ? -1 : waitpid(pid, &status, 0), "run " MKFS " (is e2fsprogs installed?)");
    if (status != 0)
        must_fail(EIO, "cannot format the jail's disk: is %s full?", folder);
    return file;
}

unsigned disk_mount(int file) {
    /* A container's own /dev does not get the devices that are made after its start. */
    must(mkdir("devices", 0700), "make a folder");
    must(mount("devices", "devices", "devtmpfs", 0, NULL), "mount devtmpfs");
    AUTO(close) int control = must(open("devices/loop-control", O_RDWR), "open /dev/loop-control");
    struct loop_config config = {.fd = (unsigned)file,
                                 .block_size = 4096,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    for (int attempt = 0;; attempt++) {
        char path[32];
        int number = must(ioctl(control, LOOP_CTL_GET_FREE), "find a loop device");
        AUTO(close) int device = open(FORMAT(path, "devices/loop%d", number), O_RDWR);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0) {
            must(mkdir("disk", 0700), "make a folder");
            must(mount(path, "disk", "ext4", MS_NOSUID | MS_NODEV, "nobarrier,noinit_itable"),
                 "mount the jail's disk");
            return (unsigned)number;
        }
        /* Someone else may take a free device first. */
        bool is_taken = errno == EBUSY || errno == ENXIO;
        must(is_taken && attempt < ATTACH_ATTEMPTS ? 0 : -1, "set up /dev/loop%d", number);
    }
}

/* A large write fails with a little room left, and a failed one may give some back. */
bool disk_is_full(int folder) {
    struct statfs usage;
    if (folder < 0)
        return false;
    must(fstatfs(folder, &usage), "measure the jail's disk");
    return usage.f_bavail < FULL_BLOCKS || usage.f_ffree == 0;
}
