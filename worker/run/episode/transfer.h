/* Folders on their way in and out: callers use tar, and the command server a run of ServeEntry. */
#pragma once

#include "common/model/call.h"

/* Returns -EBADMSG for an archive that is damaged or leaves its folder, and -EFBIG. */
int transfer_from_tar(int tar_fd, int entries_fd, Error *error);

/* Whether a secret is in there. */
bool transfer_holds_secret(Pairs secrets, Bytes bytes);

typedef struct TransferReport {
    json_t *skipped;     /* An array, to which {"path", "reason"} are added. */
    Hasher *hasher;      /* Is given the names and contents, and no times. */
    bool keeps_any_link; /* For an archive that only a jail will unpack. */
} TransferReport;

/*
 * The entries are hostile. The archive has only relative paths, links that stay inside it, and no
 * secret. Returns -EBADMSG if they are malformed.
 */
int transfer_to_tar(Bytes entries, Pairs secrets, int tar_fd, TransferReport report, Error *error);
