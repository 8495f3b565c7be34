/*
 * A cache folder whose entries, files or trees, are named by 64 hex digits. Threads and processes
 * share it: an entry is made once, appears whole, and is not evicted while anyone uses it.
 * The locks are the kernel's, so a crash leaves none behind.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/base/memory.h"

/* One user's view of the folder, for one thread at a time. */
typedef struct Shelf Shelf;

typedef struct ShelfMaker {
    /* Creates `name` in `dir_fd` and says how many bytes it holds. */
    int (*make)(void *context, int dir_fd, const char *name, uint64_t *bytes, Error *error);
    /* Optional. Asked now and then while someone else is making the entry. */
    bool (*is_cancelled)(void *context);
    void *context;
    bool sweeps_itself; /* Room is made only when the caller calls shelf_sweep. */
} ShelfMaker;

/* Opens `folder` among this user's caches, making it if need be. */
int shelf_open(const char *state_dir, const char *folder, uint64_t max_bytes, Shelf **out,
               Error *error);
/* Opens a folder under `dir_fd`, for makers that sweep themselves. */
int shelf_open_at(int dir_fd, const char *folder, Shelf **out, Error *error);
/* Ends the use of every entry that was obtained through `shelf`. */
void shelf_free(Shelf *shelf);
DEFINE_AUTO(Shelf, shelf_free)

/*
 * Makes the entry unless it exists, and keeps it until shelf_free. Room is made by evicting the
 * least recently used; entries in use can hold the folder above its size.
 * Returns the maker's failure as it is, or -ECANCELED.
 */
int shelf_obtain(Shelf *shelf, const char *hex, const ShelfMaker *maker, Error *error);

/* Evicts entries until the folder is within its size. */
void shelf_sweep(const Shelf *shelf);

typedef struct ShelfEntry {
    const char *hex;
    uint64_t bytes;
    int64_t used_ns;
} ShelfEntry;

typedef LIST(ShelfEntry) ShelfEntries;

/* Least recently used first. It clears what crashes left, so `shelf` must be making nothing. */
ShelfEntries shelf_list(const Shelf *shelf, Arena *arena);

/* Removes an entry now, unless someone else uses it. */
bool shelf_discard(Shelf *shelf, const char *hex);

/* The folder. The shelf owns the descriptor. */
int shelf_dir_fd(const Shelf *shelf);
