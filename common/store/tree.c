#include "common/store/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

enum { MAX_OPEN_TRIES = 64, MAX_REMOVE_DEPTH = 32 };

int tree_open(int dir_fd, const char *path, int flags, uint64_t resolve) {
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC), .resolve = resolve};
    int fd = -1;
    /* A mount or rename anywhere on the host makes the kernel give up on a ".." in a link. */
    for (int tries = 0; tries < MAX_OPEN_TRIES; tries++) {
        fd = (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof how);
        if (fd >= 0 || errno != EAGAIN)
            break;
    }
    return fd;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int tree_list(int dir_fd, size_t max_names, Arena *arena, Strings *out) {
    AUTO(close) int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        return -errno;
    fd_take(&fd);

    Strings names = {0};
    int code = 0;
    while (code == 0) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry) {
            code = -errno;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            *LIST_ADD(arena, &names) = arena_text(arena, entry->d_name);
        if (names.count > max_names)
            code = -E2BIG;
    }
    closedir(dir);
    if (code < 0)
        return code;
    if (names.count > 0)
        qsort(names.items, names.count, sizeof *names.items, compare_names);
    *out = names;
    return 0;
}

typedef struct Removal {
    int top_fd;
    uint64_t hoisted;
} Removal;

/* Moves a deep folder to the top for a later pass, which bounds the stack and the descriptors. */
static int hoist(Removal *removal, int dir_fd, const char *name) {
    for (;;) {
        char spare[32];
        snprintf(spare, sizeof spare, "%" PRIu64, removal->hoisted++);
        if (renameat(dir_fd, name, removal->top_fd, spare) == 0)
            return 0;
        if (errno != EEXIST && errno != ENOTEMPTY && errno != ENOTDIR)
            return -errno;
    }
}

static int remove_entry(Removal *removal, int dir_fd, const char *name, unsigned depth) {
    if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -errno;
    if (depth == MAX_REMOVE_DEPTH)
        return hoist(removal, dir_fd, name);

    AUTO(close) int fd = tree_open(dir_fd, name, O_PATH, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (fd < 0)
        return -errno;
    if (depth == 0)
        removal->top_fd = fd;
    while (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0) {
        if (errno != ENOTEMPTY)
            return -errno;
        AUTO(arena_clear) Arena arena = {0};
        Strings names = {0};
        int code = tree_list(fd, SIZE_MAX, &arena, &names);
        for (size_t i = 0; code == 0 && i < names.count; i++)
            code = remove_entry(removal, fd, names.items[i], depth + 1);
        if (code < 0)
            return code;
    }
    return 0;
}

int tree_remove(int dir_fd, const char *name) {
    return remove_entry(&(Removal){.top_fd = -1}, dir_fd, name, 0);
}

int tree_clean_path(const TreeRules *rules, const char *raw, char *out, Error *error) {
    if (!raw || strlen(raw) >= PATH_MAX)
        return error_set(error, -EBADMSG, "it has an entry without a usable name");
    if (raw[0] == '/' && !rules->is_rootfs)
        return error_set(error, -EBADMSG, "%s is an absolute path", raw);
    char *end = out;
    unsigned depth = 0;
    for (const char *part = raw + strspn(raw, "/"); *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return error_set(error, -EBADMSG, "%s contains \"..\"", raw);
        if (length != 1 || part[0] != '.') {
            if (depth++ > 0)
                *end++ = '/';
            end = mempcpy(end, part, length);
        }
        part += length;
    }
    *end = '\0';
    if (depth > TREE_MAX_DEPTH)
        return error_set(error, -EFBIG, "it is deeper than %d folders", TREE_MAX_DEPTH);
    return 0;
}

int tree_count(const TreeRules *rules, TreeSize *used, uint64_t bytes, Error *error) {
    if (used->entries >= rules->limit.entries)
        return error_set(error, -EFBIG, "it has more than %" PRIu64 " files", rules->limit.entries);
    if (bytes > rules->limit.bytes - used->bytes)
        return error_set(error, -EFBIG, "its files hold more than %" PRIu64 " bytes",
                         rules->limit.bytes);
    used->entries++;
    used->bytes += bytes;
    return 0;
}
