#include "worker/jail/client/warm.h"

#include <fnmatch.h>
#include <string.h>

/* What the loader, libc, Python or a numeric library reads once, while it starts. */
static const char *const read_at_start[] = {
    "PYTHON*",   "LD_*",       "GLIBC_*", "MALLOC_*",  "LANG*",   "LC_*",
    "LOCPATH=*", "TZ=*",       "TZDIR=*", "HOME=*",    "PATH=*",  "OMP_*",
    "MKL_*",     "OPENBLAS_*", "NPY_*",   "OPENSSL_*", "NUMPY_*", "MPL*",
};

static bool is_read_at_start(const char *variable) {
    for (size_t i = 0; i < COUNT_OF(read_at_start); i++)
        if (fnmatch(read_at_start[i], variable, 0) == 0)
            return true;
    return false;
}

static bool can_run_warm(const JailSpec *spec) {
    const JailCommand *command = spec->warm_command;
    if (!command || spec->runtime != JAIL_NATIVE || command->terminal || spec->layer ||
        spec->user || command->workdir || command->argv.count < 2 || !command->argv.items[1][0] ||
        command->argv.items[1][0] == '-')
        return false;
    FOR_EACH (variable, spec->warm_env)
        if (!strings_contain(command->env, *variable))
            return false;
    FOR_EACH (variable, command->env)
        if (!strings_contain(spec->warm_env, *variable) && is_read_at_start(*variable))
            return false;
    return true;
}

void jail_warm_describe(const JailSpec *spec, JailKind *kind) {
    if (!can_run_warm(spec))
        return;
    const JailCommand *command = spec->warm_command;
    AUTO(buffer_clear) Buffer strings = {0};
    buffer_printf(&strings, "=%s", spec->warm_tenant ?: "");
    buffer_append(&strings, "\0,", 2);
    buffer_printf(&strings, "%s", spec->warm_library ?: "");
    buffer_append(&strings, "", 1);
    for (size_t i = 0; i < 2; i++)
        buffer_append(&strings, command->argv.items[i], strlen(command->argv.items[i]) + 1);
    FOR_EACH (variable, spec->warm_env)
        buffer_append(&strings, *variable, strlen(*variable) + 1);
    if (strings.size < sizeof kind->warm)
        memcpy(kind->warm, strings.data, strings.size);
}
