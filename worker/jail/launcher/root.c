#include "worker/jail/launcher/root.h"

#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "worker/jail/inside/cpus.h"
#include "worker/jail/inside/network.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/disk.h"
#include "worker/jail/launcher/identity.h"
#include "worker/jail/launcher/overlay.h"
#include "worker/jail/must.h"
#include "worker/jail/runtime/kit.h"

/* Any folder that every host has would do: it is covered only in the builder's own namespace. */
#define STAGE "/dev"

/* All that the host image shows. Files that may hold credentials (pip.conf, npmrc) stay out. */
static const char host_entries[] =
    "/{usr,bin,sbin,lib,lib32,lib64,libx32,etc/{alternatives,debian_version,fonts,groff,inputrc,"
    "java,java-*,ld.so.cache,locale.alias,magic,matplotlibrc,mime.types,os-release,protocols,"
    "python3*,services,ssl/certs,ssl/openssl.cnf,crypto-policies,pki/ca-trust,pki/tls/certs}}";

static const char *const mount_points[] = {
    "/dev",       "/proc",        "/sys",     "/tmp",        JAIL_HOME,
    JAIL_SCRATCH, JAIL_WORKSPACE, JAIL_BUILD, JAIL_PACKAGES,
};

typedef struct RootEntry {
    const char *path, *text;
} RootEntry;

/* A jail with a root of its own has the image's. */
static const RootEntry account_files[] = {
    {"etc/passwd", "root:x:0:0:root:/root:/usr/sbin/nologin\n" JAIL_USER
                   ":x:1000:1000:Mayfly job:" JAIL_HOME ":/bin/sh\n"
                   "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"},
    {"etc/group", "root:x:0:\n" JAIL_USER ":x:1000:\nnogroup:x:65534:\n"},
};

static const RootEntry own_files[] = {
    {"etc/hostname", JAIL_HOSTNAME "\n"},
    {"etc/hosts", "127.0.0.1 localhost " JAIL_HOSTNAME "\n::1 localhost ip6-localhost\n"},
    {"etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
    {"etc/resolv.conf", ""},
    {NETWORK_NSSWITCH_CONF, "passwd: files\ngroup: files\nhosts: files dns\n"},
    {NETWORK_RESOLV_CONF, "nameserver " JAIL_RESOLVER "\n"},
};

static const RootEntry dev_links[] = {
    {"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
    {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
    {"dev/ptmx", "pts/ptmx"},
};

static const struct Device {
    const char *path;
    unsigned major, minor;
} devices[] = {
    {"dev/null", 1, 3},   {"dev/zero", 1, 5},    {"dev/full", 1, 7},
    {"dev/random", 1, 8}, {"dev/urandom", 1, 9}, {"dev/tty", 5, 0},
};

static void make_parents(const char *path) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        if (mkdir(FORMAT(parent, "%.*s", (int)(slash - path), path), 0755) < 0 && errno != EEXIST)
            must(-1, "make /%s", parent);
}

static void make_folder(const char *path) {
    make_parents(path);
    must(mkdir(path, 0755), "make /%s", path);
}

static int make_file(const char *path) {
    make_parents(path);
    return must(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), "make /%s", path);
}

static void make_links(const RootEntry *links, size_t count) {
    for (size_t i = 0; i < count; i++) {
        make_parents(links[i].path);
        must(symlink(links[i].text, links[i].path), "make /%s", links[i].path);
    }
}

static void make_link(const char *path, const char *target) {
    make_links(&(RootEntry){path, target}, 1);
}

static void make_files(const RootEntry *files, size_t count) {
    for (size_t i = 0; i < count; i++) {
        AUTO(close) int fd = make_file(files[i].path);
        must(kernel_write_all(fd, files[i].text, strlen(files[i].text)), "fill /etc");
    }
}

/* What every jail has, whatever its image lacks. */
static void make_skeleton(const JailOwnRoot *own) {
    for (size_t i = 0; i < COUNT_OF(mount_points); i++)
        make_folder(mount_points[i] + 1);
    make_files(own_files, COUNT_OF(own_files));
    make_link("etc/mtab", "/proc/self/mounts");
    if (!own) {
        make_files(account_files, COUNT_OF(account_files));
        make_link("etc/ld.so.preload", KIT_PRELOAD);
    }
    if (!own || !own->is_writable)
        make_link("var/tmp", "/tmp");
    cpus_describe("sys", 1);
    make_folder(&JAIL_HOOKS[1]);
    kit_add_hooks(&JAIL_HOOKS[1]);
}

/* Files are copied, since every jail pays for each mount. Returns true for a folder to mount. */
static bool add_host_entry(const char *path) {
    const char *inside = path + 1;
    char target[PATH_MAX] = "";
    struct stat status;
    if (!strchr(inside, '/') && readlink(path, target, sizeof target - 1) > 0) {
        make_link(inside, target);
    } else if (stat(path, &status) < 0 || !(status.st_mode & S_IROTH)) {
        return false;
    } else if (S_ISDIR(status.st_mode)) {
        make_folder(inside);
        return true;
    } else if (S_ISREG(status.st_mode)) {
        AUTO(close) int from = must(open(path, O_RDONLY | O_CLOEXEC), "open %s", path);
        AUTO(close) int to = make_file(inside);
        must(sendfile(to, from, NULL, (size_t)status.st_size), "copy %s", path);
    }
    return false;
}

/* Leaves in `found` the folders that are still to be mounted, and NULL for the rest. */
static void add_host(glob_t *found) {
    if (glob(host_entries, GLOB_BRACE, NULL, found) != 0)
        must_fail(ENOENT, "this host has no /usr to show as the host image");
    for (size_t i = 0; i < found->gl_pathc; i++)
        if (!add_host_entry(found->gl_pathv[i]))
            found->gl_pathv[i] = NULL;
}

/* Every target is a folder of the skeleton. */
static void bind_folder(const char *source, const char *target) {
    must(mount(source, target, NULL, MS_BIND | MS_REC, NULL), "mount /%s", target);
}

/* Mounts the disk in a folder that the skeleton will cover, and returns that folder. */
static int add_disk(const Launcher *launcher, const JailOwnRoot *own, JailMessage *built) {
    AUTO(close) int file = disk_create(launcher->state_dir, (uint64_t)own->disk_mib << 20);
    must(mount("parts", STAGE, "tmpfs", 0, "mode=700") ?: chdir(STAGE), "mount a tmpfs");
    built->first_uid = identity_block(launcher->first_uid, disk_mount(file));
    built->fds[JAIL_SLOT_DISK] = must(open("disk", O_PATH), "open the jail's disk");
    return must(open(".", O_PATH), "open a folder");
}

/* Who owns what this process makes. Its capabilities stay. */
static void make_as(uid_t id) {
    setfsuid(id);
    setfsgid(id);
}

/* Only the host's own root may make one. Without root, the host's is mounted. */
static void add_device(const struct Device *device, int host_dev) {
    if (mknod(device->path, S_IFCHR | 0666, makedev(device->major, device->minor)) == 0)
        return;
    must(errno == EPERM ? mknod(device->path, S_IFREG, 0) : -1, "make /%s", device->path);
    AUTO(close)
    int source =
        must(openat(host_dev, strchr(device->path, '/') + 1, O_PATH), "open /%s", device->path);
    AUTO(close)
    int copy = must(kernel_mount_copy(source, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID), "copy /%s",
                    device->path);
    must(kernel_mount_attach(copy, AT_FDCWD, device->path), "mount /%s", device->path);
}

static void add_devices(int host_dev) {
    must(mount("dev", "dev", "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755"), "mount /dev");
    for (const struct Device *device = devices; device < devices + COUNT_OF(devices); device++)
        add_device(device, host_dev);
    make_folder("dev/pts");
    make_folder("dev/shm");
    make_links(dev_links, COUNT_OF(dev_links));
    must(kernel_mount_change("dev", 0, MOUNT_ATTR_RDONLY, 0), "make /dev read-only");
}

/* Makes the working directory the new root, with all of it but /dev and /proc. */
static void add_files(const Launcher *launcher, const char *digest, const JailOwnRoot *own,
                      JailMessage *built) {
    static StoreImage image;
    store_open_image(launcher, digest, &image);
    int parts = own ? add_disk(launcher, own, built) : -1;
    glob_t host = {0};
    make_as(built->first_uid);
    must(mount("image", STAGE, "tmpfs", 0, "mode=755") ?: chdir(STAGE), "mount a tmpfs");
    make_skeleton(own);
    if (image.on_host)
        add_host(&host);
    make_as(0);

    if (own) {
        must(fchdir(parts), "enter a folder");
        built->fds[JAIL_SLOT_BASE] = overlay_mount_writable(STAGE, &image, built->first_uid);
        built->fds[JAIL_SLOT_OWNERS] = image.owners;
    } else if (image.count > 0) {
        overlay_mount(STAGE, &image);
        /* Folders merge, and a job without inputs mounts nothing on this one. */
        must(mount("empty", STAGE JAIL_WORKSPACE, "tmpfs", 0, "mode=755"), "cover " JAIL_WORKSPACE);
    }
    must(chdir(STAGE), "enter the new root");
    for (size_t i = 0; i < host.gl_pathc; i++)
        if (host.gl_pathv[i])
            bind_folder(host.gl_pathv[i], host.gl_pathv[i] + 1);
    if (own) {
        bind_folder("sys", "sys");
        bind_folder(&JAIL_HOOKS[1], &JAIL_HOOKS[1]);
    }
    must(kernel_mount_change(".", AT_RECURSIVE, KERNEL_READ_ONLY, 0), "make the image read-only");
    if (own)
        must(kernel_mount_change(".", 0, 0, MOUNT_ATTR_RDONLY), "make the root writable");
}

static _Noreturn void build(const Launcher *launcher, const char *digest, const JailOwnRoot *own,
                            int socket) {
    umask(0);
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
    int host_dev = must(open("/dev", O_PATH | O_CLOEXEC), "open /dev"); /* STAGE will cover it. */
    JailMessage built = jail_message(JAIL_MESSAGE_ROOT);
    add_files(launcher, digest, own, &built);
    add_devices(host_dev);
    /*
     * A user namespace may mount /proc only where one is in plain view. This one shows the
     * builder's PID namespace, which is about to be empty, and each jail covers it with its own.
     */
    must(mount("proc", "proc", "proc", ROOT_PROC_FLAGS, NULL), "mount /proc");
    must(syscall(SYS_pivot_root, ".", "."), "pivot to the new root (the old must not be a ramfs)");
    must(umount2(".", MNT_DETACH), "detach the host's mounts");

    built.fds[JAIL_SLOT_OBJECT] = must(open("/proc/self/ns/mnt", O_RDONLY), "keep the new root");
    must_send(socket, &built);
    _exit(EXIT_SUCCESS);
}

static struct stat source_of(const Launcher *launcher, const char *image) {
    AUTO(close)
    int fd = *image ? store_find_image(launcher, image) : open("/etc", O_PATH | O_CLOEXEC);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 ? status : (struct stat){0};
}

bool root_is_current(const Root *root, const Launcher *launcher) {
    struct stat now = source_of(launcher, root->image);
    return root->source.st_ino == now.st_ino && root->source.st_ctim.tv_sec == now.st_ctim.tv_sec &&
           root->source.st_ctim.tv_nsec == now.st_ctim.tv_nsec;
}

Root root_build(const Launcher *launcher, const char *image, const JailOwnRoot *own, int channel) {
    Root root = {.source = source_of(launcher, image), .is_writable = own && own->is_writable};
    FORMAT(root.image, "%s", image);
    int sockets[2];
    must_pair(sockets);
    pid_t builder = kernel_clone(CLONE_NEWNS | CLONE_NEWPID, NULL, -1);
    if (builder == 0) {
        must_report_to(channel);
        build(launcher, image, own, sockets[1]);
    }
    if (builder < 0)
        failure_send(channel, errno, "cannot make namespaces: %s", strerror(errno));
    close(sockets[1]);
    JailMessage built;
    jail_message_receive(sockets[0], &built, 0);
    close(sockets[0]);
    if (builder > 0)
        waitpid(builder, NULL, 0);
    root.mounts = built.fds[JAIL_SLOT_OBJECT];
    root.first_uid = built.first_uid;
    root.disk = built.fds[JAIL_SLOT_DISK];
    root.base = built.fds[JAIL_SLOT_BASE];
    root.owners = built.fds[JAIL_SLOT_OWNERS];
    return root;
}
