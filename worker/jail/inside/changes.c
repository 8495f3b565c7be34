#include "worker/jail/inside/changes.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <tar.h>
#include <time.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define WHITEOUT ".wh."

enum { BLOCK = 512, NAME_BYTES = 100, CHUNK_BYTES = 1 << 16, DEPTH_MAX = 128 };

static int base_root = -1;
static struct timespec watched_since;

/* A name in the root as it is, and in the image. `base` is -1 where the image has no such folder.
 */
typedef struct ChangedEntry {
    int folder, base;
    const char *name, *path;
    bool may_have_moved; /* A folder above it has changed, perhaps by being renamed. */
} ChangedEntry;

static bool is_before_watch(const struct timespec *time) {
    return time->tv_sec != watched_since.tv_sec ? time->tv_sec < watched_since.tv_sec
                                                : time->tv_nsec < watched_since.tv_nsec;
}

/* Files take their times from the coarse clock, so the job waits for that to catch up. */
void changes_watch(int base) {
    base_root = base;
    clock_gettime(CLOCK_REALTIME, &watched_since);
    for (struct timespec now;
         base >= 0 && clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 && is_before_watch(&now);)
        usleep(500);
}

static void put_padded(FILE *out, const void *data, size_t size) {
    static const char zeros[BLOCK];
    fwrite(data, 1, size, out);
    fwrite(zeros, 1, -size % BLOCK, out);
    must(ferror(out) ? -1 : 0, "send the changes");
}

/* GNU tar's form of a number: big-endian, with the top bit set. */
static void put_number(unsigned char *field, size_t size, uint64_t value) {
    for (field[0] = 0x80; value; value >>= CHAR_BIT)
        field[--size] = (unsigned char)value;
}

static void put_block(FILE *out, char type, const char *path, const char *link,
                      const struct stat *status) {
    unsigned char block[BLOCK] = {0};
    memcpy(block, path, strnlen(path, NAME_BYTES));
    snprintf((char *)block + 100, 8, "%07o", status->st_mode & ALLPERMS);
    put_number(block + 108, 8, status->st_uid);
    put_number(block + 116, 8, status->st_gid);
    put_number(block + 124, 12, type == DIRTYPE || type == SYMTYPE ? 0 : (uint64_t)status->st_size);
    put_number(block + 136, 12, (uint64_t)MAX(status->st_mtime, 0));
    memset(block + 148, ' ', 8);
    block[156] = (unsigned char)type;
    memcpy(block + 157, link, strnlen(link, NAME_BYTES));
    memcpy(block + 257, "ustar  ", 8);
    unsigned sum = 0;
    for (size_t i = 0; i < BLOCK; i++)
        sum += block[i];
    snprintf((char *)block + 148, 7, "%06o", sum & 0777777);
    put_padded(out, block, BLOCK);
}

static void put_long_name(FILE *out, char type, const char *name) {
    size_t size = strlen(name) + 1;
    if (size <= NAME_BYTES)
        return;
    put_block(out, type, "././@LongLink", "", &(struct stat){.st_size = (off_t)size});
    put_padded(out, name, size);
}

static void put_header(FILE *out, char type, const char *path, const char *link,
                       const struct stat *status) {
    put_long_name(out, 'K', link);
    put_long_name(out, 'L', path);
    put_block(out, type, path, link, status);
}

static int open_entry(int folder, const char *name, int flags) {
    return kernel_open_beneath(folder, name, O_RDONLY | O_NONBLOCK | flags, 0);
}

/* A file that shrinks meanwhile is filled up with zeros. */
static void put_file(FILE *out, ChangedEntry entry, const struct stat *status) {
    static char chunk[CHUNK_BYTES];
    AUTO(close) int fd = open_entry(entry.folder, entry.name, 0);
    if (fd < 0 && errno == ENOENT)
        return;
    put_header(out, REGTYPE, entry.path, "", status);
    for (off_t at = 0; at < status->st_size; at += CHUNK_BYTES) {
        size_t size = (size_t)MIN(status->st_size - at, CHUNK_BYTES);
        memset(chunk, 0, size);
        must(pread(fd, chunk, size, at), "read /%s", entry.path);
        put_padded(out, chunk, size);
    }
}

static bool is_same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool is_unchanged(ChangedEntry entry, const struct stat *now) {
    struct stat was;
    if (fstatat(entry.base, entry.name, &was, AT_SYMLINK_NOFOLLOW) < 0 ||
        (now->st_mode & S_IFMT) != (was.st_mode & S_IFMT))
        return false;
    bool is_same_file = !S_ISDIR(now->st_mode) && now->st_ino == was.st_ino &&
                        is_same_time(now->st_mtim, was.st_mtim) && now->st_size == was.st_size;
    /* Init has given some files their owners, so an old change is none of the job's. */
    if (is_before_watch(&now->st_ctim))
        return is_same_file || !entry.may_have_moved;
    return is_same_file && is_same_time(now->st_ctim, was.st_ctim);
}

static bool is_saved_kind(mode_t mode) {
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

static bool is_mount(ChangedEntry entry) {
    struct statx status;
    return statx(entry.folder, entry.name, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int is_not_dots(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static void put_folder(FILE *out, ChangedEntry inside, unsigned depth);

// NOLINTNEXTLINE(misc-no-recursion)
static void put_entry(FILE *out, ChangedEntry entry, unsigned depth) {
    struct stat status;
    if (fstatat(entry.folder, entry.name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !is_saved_kind(status.st_mode) || is_mount(entry))
        return;
    if (strncmp(entry.name, WHITEOUT, strlen(WHITEOUT)) == 0 || depth >= DEPTH_MAX)
        must_fail(EFBIG, "no image can hold /%.300s: rename or remove it", entry.path);
    bool has_changed = !is_unchanged(entry, &status);
    char text[PATH_MAX] = "";
    if (S_ISDIR(status.st_mode)) {
        AUTO(close) int folder = open_entry(entry.folder, entry.name, O_DIRECTORY);
        AUTO(close) int base = open_entry(entry.base, entry.name, O_DIRECTORY);
        if (has_changed)
            put_header(out, DIRTYPE, entry.path, "", &status);
        ChangedEntry inside = {folder, base, NULL, FORMAT(text, "%s/", entry.path),
                               entry.may_have_moved || has_changed};
        put_folder(out, inside, depth + 1);
    } else if (has_changed && S_ISREG(status.st_mode)) {
        put_file(out, entry, &status);
    } else if (has_changed && readlinkat(entry.folder, entry.name, text, sizeof text - 1) > 0) {
        put_header(out, SYMTYPE, entry.path, text, &status);
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
static void put_folder(FILE *out, ChangedEntry inside, unsigned depth) {
    int folder = inside.folder, base = inside.base;
    const char *prefix = inside.path;
    char path[PATH_MAX];
    struct dirent **names = NULL;
    int count =
        base < 0 ? 0 : must(scandirat(base, ".", &names, is_not_dots, alphasort), "list the image");
    for (int i = 0; i < count; free(names[i++])) {
        struct stat status;
        if (fstatat(folder, names[i]->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !is_saved_kind(status.st_mode))
            put_header(out, REGTYPE, FORMAT(path, "%s" WHITEOUT "%s", prefix, names[i]->d_name), "",
                       &(struct stat){0});
    }
    free(names);
    count = must(scandirat(folder, ".", &names, is_not_dots, alphasort), "list /%s", prefix);
    for (int i = 0; i < count; free(names[i++])) {
        inside.name = names[i]->d_name;
        inside.path = FORMAT(path, "%s%s", prefix, inside.name);
        put_entry(out, inside, depth);
    }
    free(names);
}

void changes_send(const JailMessage *request) {
    int socket = request->fds[JAIL_SLOT_OBJECT], data = request->fds[JAIL_SLOT_STDOUT];
    pid_t pid = fork();
    if (pid < 0)
        failure_send(socket, EAGAIN, "saving needs one more process than the limit allows");
    if (pid != 0)
        return;
    must_report_to(socket);
    must(kernel_close_others((int[]){socket, data, base_root}, 3), "close init's descriptors");
    FILE *out = fdopen(data, "w");
    must(out ? 0 : -1, "send the changes");
    put_folder(out, (ChangedEntry){must(open("/", O_PATH), "open /"), base_root, NULL, ""}, 0);
    put_padded(out, (char[2 * BLOCK]){0}, 2 * BLOCK);
    must(fclose(out), "send the changes");
    JailMessage done = jail_message(JAIL_MESSAGE_OUTCOME);
    must_send(socket, &done);
    _exit(EXIT_SUCCESS);
}
