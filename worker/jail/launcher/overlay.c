#include "worker/jail/launcher/overlay.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

/* Copying up only a file's metadata makes it cheap for init to give the files their owners. */
#define UPPER ",upperdir=disk/upper,workdir=disk/work,metacopy=on,index=off,volatile"

static void stack(const char *skeleton, const StoreImage *image, const char *target,
                  const char *more) {
    char options[4096], part[128];
    FORMAT(options, "xino=off%s,lowerdir=%s", more, skeleton);
    for (size_t i = image->count; i-- > 0;) {
        size_t used = strlen(options);
        must_format(options + used, sizeof options - used, "%s",
                    FORMAT(part, ":/proc/self/fd/%d", image->layers[i]));
    }
    must(mount("image", target, "overlay", MS_NOSUID | MS_NODEV, options),
         "mount the image with overlayfs");
}

void overlay_mount(const char *skeleton, const StoreImage *image) {
    stack(skeleton, image, skeleton, "");
}

/* A user namespace that stands for a mapping and nothing else. Its only process never runs on. */
static int open_mapping(const struct stat *from, uid_t to) {
    /* A change of ids has cleared this, and without it only a tracer could open the namespace. */
    must(prctl(PR_SET_DUMPABLE, 1), "make a user namespace");
    pid_t holder = must(kernel_clone(CLONE_NEWUSER, NULL, -1), "make a user namespace");
    if (holder == 0)
        for (;;)
            pause();
    char text[64];
    AUTO(close) int folder = open(FORMAT(text, "proc/%d", holder), O_PATH);
    must(kernel_write(folder, "uid_map", FORMAT(text, "%u %u 1", from->st_uid, to)), "map a uid");
    must(kernel_write(folder, "gid_map", FORMAT(text, "%u %u 1", from->st_gid, to)), "map a gid");
    int mapping = must(openat(folder, "ns/user", O_RDONLY), "keep a user namespace");
    must(kill(holder, SIGKILL) ?: waitpid(holder, NULL, 0), "end a process");
    return mapping;
}

/* One user owns all of a layer on the host. This mounts it at `name` as if `owner` did. */
static int show_as(int layer, uid_t owner, const char *name) {
    struct stat status;
    must(fstat(layer, &status), "look at a layer");
    AUTO(close) int mapping = open_mapping(&status, owner);
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)mapping};
    int view = must(kernel_mount_copy(layer, KERNEL_READ_ONLY), "mount a layer");
    must(mount_setattr(view, "", AT_EMPTY_PATH, &change, sizeof change),
         "map a layer's owner (state-dir needs a file system with idmapped mounts)");
    must(mkdir(name, 0700) ?: kernel_mount_attach(view, AT_FDCWD, name), "mount a layer");
    return view;
}

int overlay_mount_writable(const char *skeleton, StoreImage *image, uid_t owner) {
    must(mkdir("proc", 0700) ?: mount("proc", "proc", "proc", 0, NULL), "mount /proc");
    char name[16];
    for (size_t i = 0; i < image->count; i++)
        image->layers[i] = show_as(image->layers[i], owner, FORMAT(name, "%zu", i));
    must(mkdir("base", 0700), "make a folder");
    if (image->count > 0) /* overlayfs takes no single layer. */
        stack(skeleton, image, "base", "");
    else
        must(mount(skeleton, "base", NULL, MS_BIND, NULL), "mount the skeleton");
    must(kernel_mount_change("base", 0, KERNEL_READ_ONLY, 0), "make the image read-only");

    must(mkdir("disk/work", 0700), "make a folder");
    must(mkdir("disk/upper", 0755) ?: chown("disk/upper", owner, owner), "make the jail's root");
    stack(skeleton, image, skeleton, UPPER);
    return must(open("base", O_PATH | O_DIRECTORY), "open the image");
}
