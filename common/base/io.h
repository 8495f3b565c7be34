/* Whole reads and writes. All return 0 or a negative errno, and go on after a signal. */
#pragma once

#include <sys/types.h>

#include "common/base/memory.h"

int fd_write_all(int fd, Bytes bytes);
/* Appends the rest of `fd` to `out`. -EFBIG if there is more than `max_bytes`. */
int fd_read_all(int fd, size_t max_bytes, Buffer *out);
/* `dir` and `path` are as for openat. */
int file_read(int dir, const char *path, size_t max_bytes, Buffer *out);
/* Replaces the file in one step: a reader sees the old content or the new. */
int file_replace(int dir, const char *path, mode_t mode, Bytes bytes);
/* mkdir -p. */
int folder_make(const char *path, mode_t mode);

/* The path of one of Mayfly's helper programs, which lie beside this one. */
const char *helper_path(Arena *arena, const char *name);
