/*
 * The keys that sign requests to S3. They come from the first of these that is set up: the
 * environment, a web identity, a container's agent, the instance's metadata service. All but the
 * first kind expire, and are fetched again in good time.
 */
#pragma once

#include "common/store/blob/s3_place.h"

typedef struct S3Keys {
    const char *id; /* NULL: requests are anonymous. */
    const char *secret;
    const char *token; /* May be NULL. */
    int64_t expires_ms;
} S3Keys;

typedef struct S3Keyring S3Keyring;

/* Copies what it needs from the environment, and does no I/O. */
int s3_keyring_new(const S3Place *place, S3Keyring **out, Error *error);
void s3_keyring_free(S3Keyring *keyring);

/* Where the keys will be asked for. NULL if there is no one to ask. */
const char *s3_keyring_url(const S3Keyring *keyring);

/* Copies the current keys into `arena`. Returns -EAGAIN if there are none. Thread-safe. */
int s3_keyring_get(S3Keyring *keyring, Arena *arena, S3Keys *out, Error *error);

/* Reads the XML of STS, or the JSON of the other two services. False if it holds no keys. */
bool s3_keys_parse(const char *reply, Arena *arena, S3Keys *out);

/* The text of the first element with that name, or NULL. */
const char *aws_xml_text(const char *xml, const char *name, Arena *arena);
