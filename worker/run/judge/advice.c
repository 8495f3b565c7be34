#include "worker/run/judge/advice.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"

enum {
    WINDOW_BYTES = 8192, /* How much of the end of each stream is searched for symptoms. */
    SHELL_CANNOT_EXECUTE = 126,
};

/* What common runtimes print when they meet one of the jail's walls. */
static const char *const no_network[] = {"network is unreachable",
                                         "ENETUNREACH",
                                         "EAI_AGAIN",
                                         "ENOTFOUND",
                                         "in name resolution",
                                         "could not resolve host",
                                         "UnknownHostException",
                                         "gaierror",
                                         NULL};
static const char *const denied[] = {"permission denied", "EACCES", NULL};
static const char *const no_mapping[] = {"failed to map segment", NULL};
static const char *const no_space[] = {"no space left on device", NULL};
static const char *const read_only[] = {"read-only file system", NULL};
static const char *const no_module[] = {"ModuleNotFoundError", "Cannot find module", NULL};

static const char *const scratch_places[] = {JAIL_SCRATCH "/", "/tmp/", "/dev/shm/", JAIL_HOME "/"};

static const char noexec_advice[] =
    "; scratch is noexec, so set scratch_exec to run a file from there";

/* The end of a stream, as a string. */
static const char *window_of(Bytes text, Arena *arena) {
    size_t size = MIN(text.size, WINDOW_BYTES);
    return size > 0 ? arena_bytes(arena, (Bytes){text.data + text.size - size, size}).data : "";
}

static bool mentions(const char *text, const char *const *symptoms) {
    while (*symptoms && !strcasestr(text, *symptoms))
        symptoms++;
    return *symptoms;
}

/* The last line that says "permission denied" and names a path, or NULL. */
static const char *last_denial(const char *text, Arena *arena) {
    const char *denial = NULL;
    char *rest = mentions(text, denied) ? (char *)arena_text(arena, text) : NULL;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (mentions(line, denied) && (!denial || strchr(line, '/') || !strchr(denial, '/')))
            denial = line;
    return denial;
}

static const JailFile *read_only_input_in(const char *line, JailFiles files) {
    FOR_EACH (file, files)
        for (const char *at = line; !file->writable && (at = strstr(at, file->path)); at++)
            if ((at == line || strchr(" '\"/", at[-1])) && strchr(":'\" ", at[strlen(file->path)]))
                return file;
    return NULL;
}

/* Whether the line's last absolute path, if it has one, is in scratch. A shell's name comes first.
 */
static bool may_be_about_scratch(const char *line) {
    const char *path = NULL;
    for (const char *at = line; *at && (at = strchr(at + 1, '/'));)
        if (strchr(" '\"`(", at[-1]))
            path = at;
    for (size_t i = 0; path && i < COUNT_OF(scratch_places); i++)
        if (text_starts_with(path, scratch_places[i]))
            return true;
    return !path;
}

static const char *about_denial(const Evidence *evidence, const char *denial, Arena *arena) {
    const JailFile *input = denial ? read_only_input_in(denial, evidence->spec->files) : NULL;
    if (input)
        return arena_printf(arena,
                            "; %s is a read-only input, so mark it writable to change it, or "
                            "executable to run it",
                            input->path);
    return denial && !evidence->spec->scratch_exec && may_be_about_scratch(denial) ? noexec_advice
                                                                                   : NULL;
}

static const char *about_limits(const Evidence *evidence, const char *printed, Arena *arena) {
    const Limits *limits = evidence->limits;
    if (evidence->outcome.hit_processes)
        return arena_printf(arena,
                            "; it reached its limit of %" PRId64
                            " processes and threads, so start fewer or raise %s.processes",
                            limits->processes.value, evidence->limits_field);
    if (evidence->outcome.hit_scratch || mentions(printed, no_space))
        return arena_printf(
            arena, "; it filled its %s of scratch space, so write less or raise %s.scratch",
            size_text(limits->scratch_bytes.value).text, evidence->limits_field);
    return NULL;
}

static const char *about_network(const Evidence *evidence, const char *printed, Arena *arena) {
    const Connection *refused = evidence->refused;
    if (refused)
        return arena_printf(arena, "; the proxy refused %s:%" PRId64 " (%s)", refused->host,
                            refused->port, refused->reason ? refused->reason : "not allowed");
    if (!mentions(printed, no_network))
        return NULL;
    return evidence->spec->proxy_port
               ? "; the network is off except to the hosts in allow_hosts"
               : "; the network is off, unless the job lists a host in allow_hosts";
}

const char *advice_on_failure(const Evidence *evidence, const RunResult *run, Arena *arena) {
    AUTO(arena_clear) Arena spare = {0};
    const char *printed = arena_printf(&spare, "%s\n%s", window_of(run->out.kept, &spare),
                                       window_of(run->err.kept, &spare));
    const char *advice = about_limits(evidence, printed, arena);
    if (advice || evidence->is_build)
        return advice ? advice : "";
    if ((advice = about_network(evidence, printed, arena)) ||
        (advice = about_denial(evidence, last_denial(printed, &spare), arena)))
        return advice;
    if (!evidence->spec->scratch_exec &&
        (long_or(run->exit_code, 0) == SHELL_CANNOT_EXECUTE || mentions(printed, no_mapping)))
        return noexec_advice;
    if (mentions(printed, read_only))
        return "; only /scratch, /tmp and $HOME can be written, and an input only if it is marked "
               "writable";
    if (mentions(printed, no_module))
        return "; a module is missing, so add it to files or a lockfile, or choose another image";
    return "";
}

const char *advice_on_success(const Evidence *evidence, const RunResult *run, Arena *arena) {
    AUTO(arena_clear) Arena spare = {0};
    const char *denial = last_denial(window_of(run->err.kept, &spare), &spare);
    const char *advice = denial && strchr(denial, '/') && !evidence->is_build
                             ? about_denial(evidence, denial, arena)
                             : NULL;
    return advice ? advice : "";
}
