/*
 * Beside the entry HEX, HEX.used is a sparse file with the entry's size and time of last use, and
 * HEX.part is the entry while it is being made or removed. Each entry has two bytes of the one
 * lock file: users share the first, and whoever makes the entry has the second.
 */
#include "common/store/shelf.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/text.h"
#include "common/store/state.h"
#include "common/store/tree.h"

enum { HEX_LENGTH = 64, MAX_ENTRIES = 4096, LOCK_POLL_US = 5000 };

typedef enum Lock { LOCK_USE, LOCK_MAKE } Lock;

struct Shelf {
    int dir_fd;
    int lock_fd;
    uint64_t max_bytes;
    size_t made, made_at_sweep; /* Entries that this user added. */
    uint64_t bytes_since_sweep;
};

typedef struct Name {
    char text[HEX_LENGTH + sizeof ".part"];
} Name;

static Name name_of(const char *hex, const char *suffix) {
    Name name;
    snprintf(name.text, sizeof name.text, "%.64s%s", hex, suffix);
    return name;
}

static int open_or_create(int dir_fd, const char *name) {
    return openat(dir_fd, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static bool try_lock(int lock_fd, const char *hex, Lock which, short type) {
    enum { OFFSET_DIGITS = 15 };
    Name digits = name_of(hex, "");
    digits.text[OFFSET_DIGITS] = '\0';
    struct flock range = {
        .l_type = type, .l_start = 2 * strtoll(digits.text, NULL, 16) + which, .l_len = 1};
    return fcntl(lock_fd, F_OFD_SETLK, &range) == 0;
}

static int wait_for_lock(const Shelf *shelf, const char *hex, Lock which, const ShelfMaker *maker,
                         Error *error) {
    while (!try_lock(shelf->lock_fd, hex, which, which == LOCK_USE ? F_RDLCK : F_WRLCK)) {
        if (errno != EAGAIN)
            return error_errno(error, "cannot lock the cache");
        if (maker->is_cancelled && maker->is_cancelled(maker->context))
            return error_set(error, -ECANCELED, "cancelled");
        usleep(LOCK_POLL_US);
    }
    return 0;
}

static bool exists(const Shelf *shelf, const char *name) {
    return faccessat(shelf->dir_fd, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0;
}

static bool try_remove(const Shelf *shelf, int lock_fd, const char *hex) {
    if (!try_lock(lock_fd, hex, LOCK_USE, F_WRLCK))
        return false;
    Name part = name_of(hex, ".part");
    /* Renamed first, so that a crash cannot leave half an entry under its real name. */
    tree_remove(shelf->dir_fd, part.text);
    renameat(shelf->dir_fd, hex, shelf->dir_fd, part.text);
    bool is_gone = tree_remove(shelf->dir_fd, part.text) == 0 && !exists(shelf, hex);
    if (is_gone)
        unlinkat(shelf->dir_fd, name_of(hex, ".used").text, 0);
    try_lock(lock_fd, hex, LOCK_USE, F_UNLCK);
    return is_gone;
}

static int compare_usage(const void *a, const void *b) {
    int64_t first = ((const ShelfEntry *)a)->used_ns, second = ((const ShelfEntry *)b)->used_ns;
    return (first > second) - (first < second);
}

static ShelfEntries list_entries(const Shelf *shelf, int lock_fd, Arena *arena) {
    Strings names = {0};
    ShelfEntries entries = {0};
    tree_list(shelf->dir_fd, SIZE_MAX, arena, &names);
    FOR_EACH (name, names) {
        struct stat status;
        Name hex = name_of(*name, "");
        if (text_ends_with(*name, ".part")) {
            try_remove(shelf, lock_fd, hex.text); /* If no one is at it, a crash left it. */
        } else if (text_ends_with(*name, ".used") &&
                   fstatat(shelf->dir_fd, *name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            int64_t used_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
            *LIST_ADD(arena, &entries) =
                (ShelfEntry){arena_text(arena, hex.text), (uint64_t)status.st_size, used_ns};
        }
    }
    if (entries.count > 0)
        qsort(entries.items, entries.count, sizeof *entries.items, compare_usage);
    return entries;
}

ShelfEntries shelf_list(const Shelf *shelf, Arena *arena) {
    return list_entries(shelf, shelf->lock_fd, arena);
}

void shelf_sweep(const Shelf *shelf) {
    /* Through a descriptor of its own, so that this user's locks count as well. */
    AUTO(close) int lock_fd = open_or_create(shelf->dir_fd, "lock");
    AUTO(arena_clear) Arena arena = {0};
    ShelfEntries entries = lock_fd < 0 ? (ShelfEntries){0} : list_entries(shelf, lock_fd, &arena);
    uint64_t bytes = 0;
    size_t count = entries.count;
    FOR_EACH (entry, entries)
        bytes += entry->bytes;
    FOR_EACH (entry, entries) {
        if ((bytes > shelf->max_bytes || count > MAX_ENTRIES) &&
            try_remove(shelf, lock_fd, entry->hex)) {
            bytes -= entry->bytes;
            count--;
        }
    }
}

static int publish(const Shelf *shelf, const char *hex, uint64_t bytes, Error *error) {
    Name used = name_of(hex, ".used");

    AUTO(close) int fd = open_or_create(shelf->dir_fd, used.text);
    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0 ||
        renameat(shelf->dir_fd, name_of(hex, ".part").text, shelf->dir_fd, hex) < 0)
        return error_errno(error, "cannot add to the cache");
    return 0;
}

static int make_entry(Shelf *shelf, const char *hex, const ShelfMaker *maker, Error *error) {
    Name part = name_of(hex, ".part");
    uint64_t bytes = 0;
    tree_remove(shelf->dir_fd, part.text);
    int code = maker->make(maker->context, shelf->dir_fd, part.text, &bytes, error);
    if (code == 0)
        code = publish(shelf, hex, bytes, error);
    if (code < 0)
        tree_remove(shelf->dir_fd, part.text);
    shelf->made += !maker->sweeps_itself;
    shelf->bytes_since_sweep += bytes;
    return code;
}

/* A sweep reads the whole folder, so one after each of a job's many small entries is too slow. */
static void sweep_when_due(Shelf *shelf) {
    if (shelf->made < 2 * shelf->made_at_sweep && shelf->bytes_since_sweep < shelf->max_bytes / 16)
        return;
    shelf_sweep(shelf);
    shelf->made_at_sweep = shelf->made;
    shelf->bytes_since_sweep = 0;
}

int shelf_obtain(Shelf *shelf, const char *hex, const ShelfMaker *maker, Error *error) {
    int code = wait_for_lock(shelf, hex, LOCK_USE, maker, error);
    if (code < 0)
        return code;
    if (exists(shelf, hex)) {
        utimensat(shelf->dir_fd, name_of(hex, ".used").text, NULL, AT_SYMLINK_NOFOLLOW);
        return 0;
    }
    code = wait_for_lock(shelf, hex, LOCK_MAKE, maker, error);
    if (code < 0)
        return code;
    bool is_ours_to_make = !exists(shelf, hex);
    if (is_ours_to_make)
        code = make_entry(shelf, hex, maker, error);
    try_lock(shelf->lock_fd, hex, LOCK_MAKE, F_UNLCK);
    if (is_ours_to_make && !maker->sweeps_itself)
        sweep_when_due(shelf);
    return code;
}

bool shelf_discard(Shelf *shelf, const char *hex) {
    return try_remove(shelf, shelf->lock_fd, hex);
}

static int take_folder(int fd, uint64_t max_bytes, Shelf **out) {
    AUTO(close) int dir_fd = fd;
    int lock_fd = dir_fd < 0 ? -1 : open_or_create(dir_fd, "lock");
    if (lock_fd < 0)
        return -1;
    *out = xcalloc(1, sizeof **out);
    **out = (Shelf){fd_take(&dir_fd), lock_fd, max_bytes};
    return 0;
}

int shelf_open(const char *state_dir, const char *folder, uint64_t max_bytes, Shelf **out,
               Error *error) {
    int dir_fd = state_open_cache(state_dir, folder, error);
    if (dir_fd >= 0 && take_folder(dir_fd, max_bytes, out) < 0)
        return error_errno(error, "cannot write in the cache under %s", state_dir);
    return dir_fd < 0 ? dir_fd : 0;
}

int shelf_open_at(int dir_fd, const char *folder, Shelf **out, Error *error) {
    if (take_folder(state_open_folder(dir_fd, folder, 0755), UINT64_MAX, out) < 0)
        return error_errno(error, "cannot write in the folder %s of state-dir", folder);
    return 0;
}

void shelf_free(Shelf *shelf) {
    if (!shelf)
        return;
    fd_close(&shelf->lock_fd);
    if (shelf->made > shelf->made_at_sweep)
        shelf_sweep(shelf);
    fd_close(&shelf->dir_fd);
    free(shelf);
}

int shelf_dir_fd(const Shelf *shelf) {
    return shelf->dir_fd;
}
