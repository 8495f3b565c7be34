/* Reads back the filter that the launcher put in the kit. */
#pragma once

#include <fcntl.h>

#include "worker/jail/kit.h"
#include "worker/jail/must.h"

static inline struct sock_fprog filter_file_read(void) {
    static struct sock_filter instructions[BPF_MAXINSNS];
    AUTO(close) int fd = must(open(KIT_FILTER, O_RDONLY | O_CLOEXEC), "open the filter");
    int size = must(read(fd, instructions, sizeof instructions), "read the filter");
    return (struct sock_fprog){(unsigned short)((size_t)size / sizeof *instructions), instructions};
}
