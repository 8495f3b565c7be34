/*
 * What a machine has under /usr that its package manager does not know of: the top of /usr/local,
 * and whatever pip and npm installed. Reading all of it would slow every start, so an installed
 * package is known by its installer's record, and a file by its size and its first bytes.
 */
#pragma once

#include "common/base/memory.h"

typedef struct FolderStamp {
    const char *path;
    int64_t changed_us; /* 0 if it does not exist. */
} FolderStamp;

typedef struct Additions {
    Arena arena;
    Buffer list;               /* The same on any machine with the same files. */
    LIST(FolderStamp) folders; /* An install changes one of these. */
} Additions;

/* `root` is "" for this machine. It looks only at what any user, and so a job, may read. */
void additions_read(Additions *additions, const char *root);
void additions_clear(Additions *additions);

FolderStamp folder_stamp(const char *path);
