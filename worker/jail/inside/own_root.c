#include "worker/jail/inside/own_root.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "worker/jail/inside/account.h"
#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

/* A mode of 0 stays as the image has it. */
static const struct UsualFolder {
    const char *path;
    mode_t first_mode, mode;
    uid_t owner;
} usual_folders[] = {
    {"/root", 0700},
    {"/run", 0755},
    {"/tmp", 0, 01777},
    {"/var/tmp", 0, 01777},
    {JAIL_HOME, 0, 0755, JAIL_UID},
};

/* Any other failure means that the path lies beneath a mount or the skeleton, out of sight. */
static bool is_full(int result) {
    return result < 0 && errno == ENOSPC;
}

/* Each record is "UID GID MODE PATH" and a NUL. A change of owner clears the set-id bits. */
static int apply_owners(FILE *list) {
    AUTO(free) char *record = NULL;
    for (size_t room = 0; getdelim(&record, &room, '\0', list) > 0;) {
        char *path = record;
        uid_t uid = (uid_t)strtoul(path, &path, 10);
        gid_t gid = (gid_t)strtoul(path, &path, 10);
        mode_t mode = (mode_t)strtoul(path, &path, 8);
        path += *path == ' ';
        if (((uid || gid) && is_full(lchown(path, uid, gid))) ||
            (!S_ISLNK(mode) && is_full(chmod(path, mode & ALLPERMS))))
            return -1;
    }
    must(ferror(list) ? -1 : fclose(list), "read the image's owners");
    return 0;
}

/* Adds a line for the user or group that starts it, unless the file has one. */
static bool lacks_room_for(const char *path, const char *line) {
    char name[16], last = '\n';
    if (account_file_has(path, FORMAT(name, "%.*s", (int)strcspn(line, ":"), line)))
        return false;
    AUTO(close) int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    bool is_unended = pread(fd, &last, 1, lseek(fd, 0, SEEK_END) - 1) == 1 && last != '\n';
    return is_full(fd < 0 ? -1 : dprintf(fd, "%s%s\n", is_unended ? "\n" : "", line));
}

int own_root_prepare(int owners, bool is_writable) {
    if (owners >= 0) {
        FILE *list = fdopen(owners, "r");
        must(list ? 0 : -1, "read the image's owners");
        if (apply_owners(list) < 0)
            return -1;
    }
    for (size_t i = 0; i < COUNT_OF(usual_folders); i++) {
        const struct UsualFolder *folder = &usual_folders[i];
        if (is_full(mkdir(folder->path, folder->first_mode)) ||
            (folder->mode && (is_full(lchown(folder->path, folder->owner, folder->owner)) ||
                              is_full(chmod(folder->path, folder->mode)))))
            return -1;
    }
    if (lacks_room_for("/etc/passwd", "root:x:0:0:root:/root:/bin/sh") ||
        lacks_room_for("/etc/passwd", JAIL_USER ":x:1000:1000:Mayfly job:" JAIL_HOME ":/bin/sh") ||
        lacks_room_for("/etc/passwd",
                       "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin") ||
        lacks_room_for("/etc/group", "root:x:0:") ||
        lacks_room_for("/etc/group", JAIL_USER ":x:1000:"))
        return -1;
    if (!is_writable)
        must(kernel_mount_change("/", 0, MOUNT_ATTR_RDONLY, 0), "make the image read-only");
    return 0;
}
