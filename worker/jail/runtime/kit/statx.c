/*
 * Preloaded into programs under gVisor. Debian 12's runsc refuses AT_NO_AUTOMOUNT, which ls
 * and stat pass since coreutils 9. A guest has nothing to automount, so the flag can go.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int statx(int folder, const char *path, int flags,
                                                 unsigned mask, struct statx *status) {
    return (int)syscall(SYS_statx, folder, path, flags & ~AT_NO_AUTOMOUNT, mask, status);
}
