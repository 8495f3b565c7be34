/*
 * Snapshots: a job's working directory as a tar archive in the blob store. The worker never
 * unpacks one on disk. It turns the archive into a list of files, which the next jail makes.
 *
 * An input that was mounted from a blob is saved as a hard link to its digest, and mounted again.
 */
#pragma once

#include "common/store/blob/cache.h"
#include "worker/run/files/mapping.h"
#include "worker/run/files/scratch.h"

/*
 * Puts the snapshot's files before those in `files`, which win where both have a path. The new
 * list is as LIST_ADD made it in `arena`, and is valid until `restored` is cleared. `max_bytes` is
 * the job's scratch limit. Returns a code for snapshot_refusal.
 */
int snapshot_restore(BlobHold *hold, const char *digest, uint64_t max_bytes, Arena *arena,
                     JailFiles *files, Mapping *restored, Error *error);

/* Reads an archive that outlives the list. Blobs are not fetched. */
int snapshot_parse(Bytes archive, uint64_t max_bytes, Arena *arena, JailFiles *files, Error *error);

/* Returns -EFBIG if the job made its directory too large or too deep to save. */
int snapshot_save(BlobHold *hold, Scratch *scratch, Blob *out, Error *error);

/* The `reason` for rejecting a job whose snapshot cannot be restored, or NULL for a fault. */
const char *snapshot_refusal(int code);
