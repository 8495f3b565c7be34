/* A blob on its way into a store, and when one that is there already has its age renewed. */
#pragma once

#include <time.h>

#include "common/base/digest.h"

/* The bytes to send: `bytes`, or else the first `size` bytes of `fd`. */
typedef struct Upload {
    Bytes bytes;
    int fd;
    uint64_t size;
    Sha256 sha256;
    const char *mark; /* Unless NULL, the hex digits that it is stored under. */
} Upload;

static inline const char *upload_name(const Upload *upload) {
    return upload->mark ? upload->mark : upload->sha256.hex;
}

#define BLOB_NAME_PREFIX "sha256-"
/* With the hash of a name: a file or object that holds the digest for which that name stands. */
#define BLOB_ALIAS_PREFIX "name-"

/* Renewing can take a copy of the whole blob, so one of less than an hour is left alone. */
static inline bool blob_is_young(time_t written) {
    return time(NULL) - written < 3600;
}
