#include "common/store/image/helpers.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/text.h"

enum { MAX_OUTPUT_BYTES = 64 * 1024, EXIT_NOT_STARTED = 127 };

#define FATAL_PREFIX "level=fatal msg=\""

typedef struct Helper {
    const char *const *argv;
    const char *const *env;
    int stdin_fd;            /* Or -1. */
    int dir_fd;              /* Its working directory. */
    uid_t uid;               /* Unless 0, it becomes this user, and sees that directory as /tmp. */
    uint64_t max_file_bytes; /* Or 0. */
} Helper;

static uid_t unpacker_uid(const Settings *settings) {
    return (uid_t)settings->first_uid - 1;
}

static uid_t puller_uid(const Settings *settings) {
    return (uid_t)settings->first_uid - 2;
}

/* The mount spares the user from having to pass through the folders above its own. */
static int become(uid_t uid) {
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(".", "/tmp", NULL, MS_BIND, NULL) < 0 || chdir("/tmp") < 0)
        return -1;
    return setgroups(0, NULL) < 0 || setgid(uid) < 0 ? -1 : setuid(uid);
}

static _Noreturn void exec_helper(const Helper *helper, int output_fd) {
    struct rlimit size = {helper->max_file_bytes, helper->max_file_bytes};
    int stdin_fd =
        helper->stdin_fd >= 0 ? helper->stdin_fd : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (fchdir(helper->dir_fd) == 0 && dup2(stdin_fd, STDIN_FILENO) >= 0 &&
        dup2(output_fd, STDOUT_FILENO) >= 0 && dup2(output_fd, STDERR_FILENO) >= 0 &&
        close_range(STDERR_FILENO + 1, ~0U, 0) == 0 && setsid() >= 0 &&
        (!size.rlim_max || setrlimit(RLIMIT_FSIZE, &size) == 0) &&
        (!helper->uid || become(helper->uid) == 0) && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        execvpe(helper->argv[0], (char *const *)helper->argv, (char *const *)helper->env);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", helper->argv[0], strerror(errno));
    _exit(EXIT_NOT_STARTED);
}

/* Returns -ENOEXEC if it did not start. Any failure is worded with the last line that it printed.
 */
static int run_helper(const Helper *helper, Buffer *output, Error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(error, "cannot run %s", helper->argv[0]);
    pid_t pid = fork();
    if (pid == 0)
        exec_helper(helper, ends[1]);
    fd_close(&ends[1]);
    AUTO(close) int output_fd = ends[0];
    if (pid < 0)
        return error_errno(error, "cannot run %s", helper->argv[0]);
    if (fd_read_all(output_fd, MAX_OUTPUT_BYTES, output) < 0)
        kill(pid, SIGKILL);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_errno(error, "cannot wait for %s", helper->argv[0]);
    if (WIFSIGNALED(status))
        return error_set(error, -EIO, "%s was stopped: %s", helper->argv[0],
                         strsignal(WTERMSIG(status)));

    while (output->size > 0 && output->data[output->size - 1] == '\n')
        output->data[--output->size] = '\0';
    const char *text = output->data ?: "", *newline = strrchr(text, '\n');
    if (status != 0)
        return error_set(error,
                         WEXITSTATUS(status) == EXIT_NOT_STARTED        ? -ENOEXEC
                         : WEXITSTATUS(status) == HELPER_EXIT_BAD_INPUT ? -EBADMSG
                                                                        : -EIO,
                         "%s", newline ? newline + 1 : text);
    return 0;
}

int helper_unpack(const Settings *settings, int archive_fd, int dir_fd, TreeSize limit,
                  bool keeps_archive, Unpacked *out, Error *error) {
    TreeSize *used = &out->size;
    Sha256 *sha256 = &out->sha256;
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer output = {0};
    /* A worker has given up the right to change its user, even if that is root. */
    uid_t uid =
        geteuid() == 0 && prctl(PR_CAPBSET_READ, CAP_SETUID) > 0 ? unpacker_uid(settings) : 0;
    if (uid && fchown(dir_fd, uid, uid) < 0)
        return error_errno(error, "cannot prepare to unpack as uid %u (see --first-uid)", uid);
    const char *argv[] = {helper_path(&arena, "mayfly-unpack"),
                          arena_printf(&arena, "%u", uid),
                          arena_printf(&arena, "%" PRIu64, limit.bytes),
                          arena_printf(&arena, "%" PRIu64, limit.entries),
                          arena_printf(&arena, "%" PRIu64, used->bytes),
                          arena_printf(&arena, "%" PRIu64, used->entries),
                          keeps_archive ? "1" : "0",
                          NULL};
    Helper helper = {argv, (const char *[]){NULL}, archive_fd, dir_fd};
    int code = run_helper(&helper, &output, error);
    if (code < 0)
        return code;
    size_t digits = sizeof sha256->hex - 1;
    if (output.size <= digits || strspn(output.data, "0123456789abcdef") != digits)
        return error_set(error, -EIO, "mayfly-unpack gave no digest");
    char *rest = output.data + digits;
    snprintf(sha256->hex, sizeof sha256->hex, "%s", output.data);
    used->bytes = strtoull(rest, &rest, 10);
    used->entries = strtoull(rest, &rest, 10);
    out->programs = strtoull(rest, NULL, 10);
    return 0;
}

bool reference_is_on_loopback(const char *reference) {
    if (!strchr(reference, '/'))
        return false;
    AUTO(free) char *host = xasprintf("%.*s", (int)strcspn(reference, ":/"), reference);
    struct in_addr address;
    return text_equal(host, "localhost") || (inet_pton(AF_INET, host, &address) == 1 &&
                                             ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

int helper_ask_login(const char *name, const char *server, Buffer *output, Error *error) {
    AUTO(free) char *program = xasprintf("docker-credential-%s", name);
    AUTO(close) int dir_fd = open(".", O_PATH | O_CLOEXEC);
    AUTO(close) int stdin_fd = memfd_create("server", MFD_CLOEXEC);
    if (pwrite(stdin_fd, server, strlen(server), 0) < 0)
        return error_errno(error, "cannot run %s", program);
    Helper helper = {(const char *[]){program, "get", NULL}, (const char *const *)environ, stdin_fd,
                     dir_fd};
    return run_helper(&helper, output, error);
}

static Strings pull_environment(Arena *arena) {
    static const char *const passed[] = {"HTTPS_PROXY", "https_proxy",   "NO_PROXY",
                                         "no_proxy",    "SSL_CERT_FILE", "SSL_CERT_DIR"};
    Strings env = {0};
    *LIST_ADD(arena, &env) = "HOME=/proc/self/cwd";
    *LIST_ADD(arena, &env) = "XDG_RUNTIME_DIR=/proc/self/cwd";
    *LIST_ADD(arena, &env) = "PATH=/usr/local/bin:/usr/bin:/bin";
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        if (getenv(passed[i]))
            *LIST_ADD(arena, &env) = arena_printf(arena, "%s=%s", passed[i], getenv(passed[i]));
    *LIST_ADD(arena, &env) = NULL;
    return env;
}

int helper_pull(const Settings *settings, const char *reference, int dir_fd, uint64_t max_bytes,
                Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    AUTO(buffer_clear) Buffer output = {0};
    uid_t uid = geteuid() == 0 ? puller_uid(settings) : 0;
    if (uid && fchown(dir_fd, uid, uid) < 0)
        return error_errno(error, "cannot prepare to pull");
    const char *argv[] = {"skopeo",
                          "--command-timeout=1h",
                          "copy",
                          "--quiet",
                          "--retry-times=2",
                          reference_is_on_loopback(reference) ? "--src-tls-verify=false"
                                                              : "--src-tls-verify=true",
                          arena_printf(&arena, "docker://%s", reference),
                          arena_printf(&arena, "dir:%s", PULLED_FOLDER),
                          NULL};
    Helper helper = {argv, pull_environment(&arena).items, -1, dir_fd, uid, max_bytes};
    int code = run_helper(&helper, &output, error);
    if (code == -ENOEXEC)
        return error_wrap(error, code, "a registry needs the package skopeo");
    /* Its last line is a log record: time="..." level=fatal msg="CAUSE". */
    const char *cause = code < 0 ? strstr(output.data ?: "", FATAL_PREFIX) : NULL;
    if (!cause)
        return code;
    cause += strlen(FATAL_PREFIX);
    return error_set(error, code, "%.*s", (int)strlen(cause) - text_ends_with(cause, "\""), cause);
}
