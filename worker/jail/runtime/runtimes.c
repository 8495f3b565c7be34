#include "worker/jail/runtime/runtimes.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>

#include "worker/jail/must.h"
#include "worker/jail/runtime/gvisor.h"
#include "worker/jail/runtime/native.h"

const RuntimeDriver runtime_drivers[JAIL_RUNTIMES] = {
    [JAIL_NATIVE] = {.has_terminal = true,
                     .prepare = native_prepare,
                     .start = native_start,
                     .wait = native_wait},
    /* The threads are stubs and Go's. The guest enforces the exact limit on processes. */
    [JAIL_GVISOR] = {.program = "runsc",
                     .filters_itself = true,
                     .needs_trimmer = true,
                     .extra_bytes = 24 << 20,
                     .extra_threads = 128,
                     .extra_threads_per_process = 3,
                     .open = gvisor_boot,
                     .start = gvisor_start,
                     .wait = gvisor_wait},
};

/* It starts with the job's image as its root, so a loader would be the image's own. */
static bool is_static(const char *path) {
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    Elf64_Ehdr file;
    if (read(fd, &file, sizeof file) != sizeof file || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (unsigned i = 0; i < file.e_phnum; i++) {
        Elf64_Phdr part;
        if (pread(fd, &part, sizeof part, (off_t)(file.e_phoff + i * sizeof part)) != sizeof part ||
            part.p_type == PT_INTERP)
            return false;
    }
    return true;
}

int runtime_find(const RuntimeDriver *driver, const char *path) {
    const char *const usual[] = {"/usr/local/bin", "/usr/bin"};
    char found[PATH_MAX];
    for (size_t i = 0; driver->program && (!path || !*path) && i < COUNT_OF(usual); i++)
        if (access(FORMAT(found, "%s/%s", usual[i], driver->program), X_OK) == 0)
            path = found;
    return path && access(path, X_OK) == 0 && is_static(path) ? open(path, O_PATH | O_CLOEXEC) : -1;
}

JailLimits runtime_cgroup_limits(const RuntimeDriver *driver, JailLimits limits) {
    limits.memory_bytes += driver->extra_bytes;
    limits.processes +=
        limits.processes * driver->extra_threads_per_process + driver->extra_threads;
    return limits;
}
