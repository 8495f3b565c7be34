/* Where a bucket is, as the settings and the standard AWS variables say. No I/O. */
#pragma once

#include "common/base/error.h"
#include "common/settings/settings.h"

typedef struct S3Place {
    const char *bucket;
    const char *prefix; /* Empty, or ends with a slash. */
    const char *region;
    const char *endpoint; /* NULL for Amazon's own, which follows the region. */
} S3Place;

/* Reads `blob_store`, which starts with "s3://". Returns -EINVAL, naming the fix. */
int s3_place_parse(const Settings *settings, Arena *arena, S3Place *out, Error *error);

/* The URL of an object, for a bucket that is in `region`. */
const char *s3_place_url(const S3Place *place, const char *region, const char *name, Arena *arena);

bool s3_place_is_on_aws(const S3Place *place);

/* NULL if the variable is unset or empty. */
const char *aws_variable(const char *name);
/* Whether the text can stand as a region in a host's name. */
bool aws_is_region(const char *text);
/* The name of Amazon's own server for a service, such as "s3". */
const char *aws_host(const char *service, const char *region, Arena *arena);
/* A copy without slashes at its end. NULL stays NULL. */
const char *aws_base_url(const char *url, Arena *arena);
