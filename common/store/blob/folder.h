/*
 * A blob store in a folder that several users may write in. A blob's age is its file's time of
 * modification, which only the owner can set. So where another user's file can be neither touched
 * nor replaced, a blob is renewed by a spare copy, named with ".1", ".2" and so on.
 */
#pragma once

#include "common/base/error.h"
#include "common/store/blob/upload.h"

/* Renews the blob if that takes no more than setting its time. */
bool blob_folder_touch(const char *folder, const char *hex);

/* Returns a descriptor for the blob, unchecked, or -1. */
int blob_folder_open(const char *folder, const char *hex);

/* Writes the blob, or renews its age if the folder has it. Any failure is -EIO. */
int blob_folder_put(const char *folder, const Upload *upload, Error *error);

/* Copies the blob into `fd`, unchecked. Returns -ENOENT, -EBADMSG, -EFBIG or another errno. */
int blob_folder_get(const char *folder, const char *hex, uint64_t max_bytes, int fd, Error *error);
int blob_folder_get_alias(const char *folder, const char *alias, uint64_t max_bytes, int fd,
                          Error *error);

/*
 * Makes `folder` a drop box for all users, and moves into it the blobs of `former`, which becomes
 * a link to it. It does what this user may. Blobs on another file system are only copied.
 */
void blob_folder_prepare(const char *folder, const char *former);
