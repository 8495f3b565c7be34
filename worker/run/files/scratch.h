/* An ended jail's scratch, beside the files that it was given. All that is in it is hostile. */
#pragma once

#include <sys/stat.h>

#include "common/model/result.h"
#include "worker/jail/client/jail.h"

/* Set the first members in a zeroed Scratch, then call scratch_open. */
typedef struct Scratch {
    int fd;
    JailFiles given;
    const char *code_file; /* Or NULL. */
    const char *own_file;  /* One that Mayfly had written for itself, or NULL. */
    int64_t max_bytes;     /* Sparse files and hard links can claim far more than scratch holds. */
    Pairs secrets;
    Result *result;

    Arena arena;
    json_t *places;     /* From a path to its index in `given`. */
    Pairs kept_secrets; /* Those that no given file already holds. */
    size_t withheld;
} Scratch;

/* A name in one of scratch's folders. */
typedef struct ScratchEntry {
    int folder;
    const char *name;
    const char *path;
    const struct stat *status;
} ScratchEntry;

void scratch_open(Scratch *scratch);
void scratch_close(Scratch *scratch);

/* Opens to read, following no link. Returns -1 and sets errno. */
int scratch_open_entry(int folder, const char *name, int flags);

/* Appends a regular file beneath `folder`. Returns -EFBIG if it is over `max_bytes`. */
int scratch_read(int folder, const char *path, size_t max_bytes, Buffer *out);

/* Whether it is no work of the job's: Mayfly's own file, or the code or a read-only input as given.
 */
bool scratch_is_untouched_input(const Scratch *scratch, ScratchEntry entry);

/* Whether a secret is in its path, its content or its link. If so it is listed as skipped. */
bool scratch_withholds(Scratch *scratch, ScratchEntry entry);

/* Adds to the result's `skipped_files`. */
void scratch_skip(Scratch *scratch, const char *path, const char *reason);
/* A path as it may stand in the result. */
const char *scratch_shown_path(const Scratch *scratch, const char *path);
