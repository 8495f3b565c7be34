/* The three requests that the blob store makes of an S3-compatible server. */
#pragma once

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/settings/settings.h"

typedef struct S3 S3;

/* The bytes to send: `bytes`, or else the first `size` bytes of `fd`. */
typedef struct Upload {
    Bytes bytes;
    int fd;
    uint64_t size;
    Sha256 sha256;
} Upload;

/* For the bucket and prefix in `blob_store`. */
int s3_new(const Settings *settings, S3 **out, Error *error);
void s3_free(S3 *s3);

/* Each tries a few times. A missing object is -ENOENT, and any other failure -EIO. */
int s3_size(const S3 *s3, const char *name, uint64_t *size, Error *error);
int s3_put(const S3 *s3, const char *name, const Upload *upload, Error *error);
/* Replaces the content of `fd`. Returns -EFBIG for an object above `max_bytes`. */
int s3_get(const S3 *s3, const char *name, uint64_t max_bytes, int fd, Error *error);
