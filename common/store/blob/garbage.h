/*
 * Deleting the blobs that nothing has used for a time. A use renews a blob's age. In a folder, a
 * running job also holds a lock on one byte of the file .in-use for each of its blobs. The last
 * to let go of that file removes it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "common/base/error.h"

typedef struct Garbage {
    time_t before; /* What was last used before then goes. */
    bool is_dry_run;

    uint64_t blobs, bytes, kept_blobs;
} Garbage;

/* For a store's own use: whether a file or object of that name is a blob that is to go. */
bool garbage_is_due(Garbage *garbage, const char *name, time_t used);

int garbage_collect_folder(const char *folder, Garbage *garbage, Error *error);

/* Keeps a blob in a folder until `*lock_fd`, which starts as -1, is released. */
void garbage_spare(const char *folder, const char *hex, int *lock_fd);
void garbage_release(const char *folder, int *lock_fd);
