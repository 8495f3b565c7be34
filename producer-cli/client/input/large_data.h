/* Inputs and collected files that travel through the blob store instead of Kafka. */
#pragma once

#include "common/model/job.h"
#include "common/settings/settings.h"
#include "common/store/blob/store.h"

/* Set `settings` and zero the rest. The store is opened when it is first needed. */
typedef struct LargeData {
    const Settings *settings;
    BlobStore *store;
} LargeData;

void large_data_clear(LargeData *large);

static inline void large_data_clear_at_exit(LargeData *large) {
    large_data_clear(large);
}

/* Whether an input of this size should move even though it would fit in its job. */
bool large_data_prefers(const LargeData *large, size_t size);

int large_data_put_file(LargeData *large, int fd, Blob *blob, Error *error);
/* Puts one input of the job in the store, and leaves its digest in its place. */
int large_data_move(LargeData *large, Job *job, Content *content, Error *error);
int large_data_get(LargeData *large, const char *digest, uint64_t size, int fd, Error *error);
int large_data_read(LargeData *large, const char *digest, size_t max_bytes, Buffer *out,
                    Error *error);

/*
 * Moves the job's large files, stdin and expected output to the store, and leaves the job's Avro
 * in `encoded`. -EMSGSIZE, stating the limit, if what cannot move is still too large.
 */
int large_data_pack(LargeData *large, Job *job, Buffer *encoded, Error *error);
