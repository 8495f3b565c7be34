/* Making an image of an open episode's files: its scratch, and the changes to a writable root. */
#pragma once

#include "worker/run/episode/visit.h"

/*
 * For a call whose data is the list of scratch. Returns -EACCES if a file holds a secret, -EFBIG or
 * -EBADMSG if the files make no image, -ENOENT if the image below cannot be pushed, -ETIMEDOUT and
 * -ECANCELED. Any other failure is the platform's.
 */
int visit_save(const Visit *visit, Blob *image, Error *error);
