/*
 * Trees of files that someone untrusted shaped, and their tar form. Everything goes by directory
 * descriptor, so that no name or link in a tree can reach outside it.
 */
#pragma once

#include <sys/stat.h>

#include "common/base/error.h"
#include "common/base/memory.h"

enum { TREE_MAX_DEPTH = 128 };

struct archive;
struct archive_entry;

typedef struct TreeSize {
    uint64_t bytes;
    uint64_t entries;
} TreeSize;

/* Whether to pass over an entry, with all that is beneath it. */
typedef bool TreeFilter(void *context, int dir_fd, const char *name, const char *path,
                        const struct stat *status);

/* A hard link to add after the tree's own entries. */
typedef struct TreeReference {
    const char *path;
    const char *target;
    mode_t mode;
} TreeReference;

typedef struct TreeRules {
    TreeSize limit;
    /* Packing. */
    LIST(TreeReference) references;
    bool copy_hard_links;   /* Write each name of a file with its content. */
    bool exact_times;       /* To the nanosecond, at the cost of a second header for each file. */
    TreeFilter *leaves_out; /* Optional. */
    void *context;
    /* Both ways: paths may be absolute, and owners and exact modes are packed. */
    bool is_rootfs;
} TreeRules;

/* openat2 with O_CLOEXEC. Returns a descriptor, or -1 and errno. */
int tree_open(int dir_fd, const char *path, int flags, uint64_t resolve);

/* The sorted names in a folder. Returns -E2BIG if there are more than `max_names`. */
int tree_list(int dir_fd, size_t max_names, Arena *arena, Strings *out);

/* Removes `name` and all beneath it, however deep. That it is missing is no failure. */
int tree_remove(int dir_fd, const char *name);

/*
 * Writes an archive's name for an entry into `out`, which has PATH_MAX bytes, without "." parts
 * and spare slashes. Returns -EBADMSG if it contains "..", or is absolute outside a rootfs.
 */
int tree_clean_path(const TreeRules *rules, const char *raw, char *out, Error *error);

/* Adds one entry to `used`. Returns -EFBIG once that is over the limit. */
int tree_count(const TreeRules *rules, TreeSize *used, uint64_t bytes, Error *error);

/*
 * Writes the folders, files and symbolic links beneath `dir_fd` as a tar archive. Equal trees
 * give equal bytes. Returns -EFBIG for a tree that is too large or too deep.
 */
int tree_pack(int dir_fd, int tar_fd, const TreeRules *rules, Error *error);

/*
 * Unpacks an uncompressed tar archive over `dir_fd`, adding to `used`. Everything becomes readable
 * to all and writable only by its owner, and special files are dropped. Returns -EBADMSG for an
 * archive that is damaged or tries to leave the folder, and -EFBIG for one over the limit. What
 * was written before a failure stays.
 */
int tree_unpack(int tar_fd, int dir_fd, const TreeRules *rules, TreeSize *used, Error *error);

/* Two of its steps. The entry is NULL at the end, and after a failure. */
int tree_next_entry(struct archive *tar, struct archive_entry **entry, Error *error);
int tree_write_file(struct archive *tar, struct archive_entry *entry, int fd, mode_t mode,
                    Error *error);
