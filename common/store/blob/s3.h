/* A blob store in an S3 bucket. Any number of threads may use one. */
#pragma once

#include "common/base/error.h"
#include "common/settings/settings.h"
#include "common/store/blob/garbage.h"
#include "common/store/blob/upload.h"

typedef struct S3 S3;

/* For the bucket and prefix in `blob_store`. Does no I/O. */
int s3_new(const Settings *settings, S3 **out, Error *error);
void s3_free(S3 *s3);

/* Sends the blob, or renews its age if the bucket has it. Any failure is -EIO. */
int s3_put(S3 *s3, const Upload *upload, Error *error);
/* Replaces the content of `fd`. Returns -ENOENT, -EFBIG above `max_bytes`, or else -EIO. */
int s3_get(S3 *s3, const char *hex, uint64_t max_bytes, int fd, Error *error);
/* Renews the blob's age. Returns -ENOENT, or else -EIO. */
int s3_refresh(S3 *s3, const char *hex, Error *error);

int s3_put_alias(S3 *s3, const char *alias, Bytes digest, Error *error);
/* As s3_get. It renews the object's age too, if it may. */
int s3_get_alias(S3 *s3, const char *alias, uint64_t max_bytes, int fd, Error *error);

int s3_collect(S3 *s3, Garbage *garbage, Error *error);
