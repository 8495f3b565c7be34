/* A whole file, mapped to be read. A zeroed Mapping holds nothing. */
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/memory.h"

typedef struct Mapping {
    Bytes bytes;
} Mapping;

/* Returns -1 and sets errno on failure. */
static inline int mapping_open(Mapping *mapping, int fd) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    size_t size = (size_t)status.st_size;
    const char *data = size > 0 ? mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0) : "";
    if (data == MAP_FAILED)
        return -1;
    mapping->bytes = (Bytes){data, size};
    return 0;
}

static inline void mapping_clear(Mapping *mapping) {
    if (mapping->bytes.size > 0)
        munmap((void *)mapping->bytes.data, mapping->bytes.size);
    *mapping = (Mapping){0};
}

static inline void mapping_clear_at_exit(Mapping *mapping) {
    mapping_clear(mapping);
}
