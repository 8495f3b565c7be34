/*
 * A plan is the part of a job that has no fixed size: its files, or a command. It
 * travels in a sealed memfd, and is read only inside the jail, with no privilege on the host.
 *
 *     JailPlanHeader, argv and env as C strings, then for each file: JailPlanFile, its path as a
 *     C string, its content and a NUL
 */
#pragma once

#include <stddef.h>

#include "worker/jail/protocol/terms.h"

enum { JAIL_STRINGS_MAX = 1 << 20 };

typedef struct JailPlanHeader {
    uint32_t argv_count, env_count, file_count;
} JailPlanHeader;

typedef struct JailPlanFile {
    uint64_t size;
    int64_t mtime_ns;
    uint32_t kind;
    uint16_t mode;
    uint16_t writable;
} JailPlanFile;

typedef struct JailPlanEntry {
    JailPlanFile file;
    const char *path;
    const char *content;
} JailPlanEntry;

/* A cursor: a copy reads the files again. */
typedef struct JailPlan {
    char **argv, **env; /* One allocation, which starts at argv. */
    uint32_t files_left;
    const char *start, *next, *end;
} JailPlan;

/* Reads the command, and points into `data`. Returns -EBADMSG for a malformed plan. */
int jail_plan_parse(JailPlan *plan, const char *data, size_t size);
/* The same, from a sealed memfd. */
int jail_plan_map(JailPlan *plan, int fd);
void jail_plan_unmap(JailPlan *plan);
/* Returns 1 with the next file, 0 at the end, or -EBADMSG. */
int jail_plan_next(JailPlan *plan, JailPlanEntry *entry);

/* Relative, within the kernel's limits, and with no empty, "." or ".." part. */
bool jail_path_is_valid(const char *path);
