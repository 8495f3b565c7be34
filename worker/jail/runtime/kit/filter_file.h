/* Reads back the filter that the launcher put in the kit. */
#pragma once

#include <fcntl.h>

#include "worker/jail/must.h"
#include "worker/jail/runtime/kit.h"

static inline const Filter *filter_file_read(void) {
    static Filter filter;
    AUTO(close) int fd = must(open(KIT_FILTER, O_RDONLY | O_CLOEXEC), "open the filter");
    if (read(fd, &filter, sizeof filter) != sizeof filter)
        must_fail(EIO, "cannot read the filter");
    return &filter;
}
