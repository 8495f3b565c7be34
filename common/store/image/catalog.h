/* The names of a machine's images, and every change to its images folder. */
#pragma once

#include "common/base/digest.h"
#include "common/base/error.h"

enum { IMAGE_MAX_JSON_BYTES = 4 << 20, IMAGE_FORMAT_VERSION = 1 };

/* What images/names/NAME holds, as JSON. */
typedef struct ImageRecord {
    const char *name;
    const char *digest;
    const char *source;
    int64_t size_bytes;
    int64_t imported_ms; /* Since 1970. */
} ImageRecord;

typedef LIST(ImageRecord) ImageRecords;

/* Returns -EINVAL, saying what a name may hold. */
int image_check_name(const char *name, Error *error);

/* Returns -ENOENT for a name that no image has. */
int catalog_find(const char *state_dir, const char *name, Arena *arena, ImageRecord *out,
                 Error *error);
/* Sorted by name, and without `host`. */
int catalog_list(const char *state_dir, Arena *arena, ImageRecords *out, Error *error);

/*
 * Opens the images folder for change, waiting for anyone else who has. Closing the descriptor
 * ends that. The calls below take it.
 */
int catalog_lock(const char *state_dir, Error *error);
/* Moves the folder `staged`, a path under `images_fd`, into place and then points the name at it.
 */
int catalog_add(int images_fd, const char *staged, const ImageRecord *record, Error *error);
int catalog_remove(int images_fd, const char *name, Error *error);
/* Deletes the files of the images that have no name and that no job uses. */
void catalog_sweep(int images_fd, const char *state_dir);
