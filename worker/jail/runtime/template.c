#include "worker/jail/runtime/template.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "worker/jail/inside/confine.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/identity.h"
#include "worker/jail/runtime/kit.h"

enum {
    RETRY_AFTER_US = 10 * 1000 * 1000,
    IN_USE_US = 30 * 1000 * 1000, /* A kind that is in use gets new keepers more often than this. */
    ANSWER_TIMEOUT_MS = 30 * 1000,
};

/* The strings of a kind, up to its variables. */
enum { WORD_TENANT, WORD_MODULES, WORD_INTERPRETER, WORD_SCRIPT, WORDS };

static const char *word_of(const JailKind *kind, unsigned index) {
    const char *word = kind->warm;
    while (index-- && *word)
        word += strlen(word) + 1;
    return word;
}

/* Python notes at start what kind of file each stream is, so these are of the kinds a job gets. */
static void make_streams(int socket) {
    int output[2];
    must(dup2(socket, JAIL_LAUNCHER_FD), "move a socket");
    must_report_to(JAIL_LAUNCHER_FD);
    must(fcntl(JAIL_LAUNCHER_FD, F_SETFD, 0), "pass on a socket");
    must(close_range(JAIL_LAUNCHER_FD + 1, ~0U, 0), "close the launcher's descriptors");
    must(dup2(memfd_create("stdin", MFD_CLOEXEC), STDIN_FILENO), "make a stream");
    must(pipe2(output, O_NONBLOCK), "make a stream");
    must(dup2(output[1], STDOUT_FILENO), "make a stream");
    must(dup2(output[1], STDERR_FILENO), "make a stream");
}

static void confine(const Launcher *launcher, const JailKind *kind, int root, int socket) {
    uid_t uid = identity_of(launcher->first_uid,
                            must(openat(launcher->proc, "self/ns/uts", O_RDONLY), "claim a uid"));
    pid_t parent = getppid();
    must(kernel_write(launcher->proc, "self/oom_score_adj", "1000"), "set the jobs' OOM score");
    must(setns(root, CLONE_NEWNS), "enter the image's root");
    must(unshare(CLONE_NEWNET | CLONE_NEWIPC), "make namespaces");
    must(sethostname(JAIL_HOSTNAME, strlen(JAIL_HOSTNAME)), "name the template");
    kit_mount(&launcher->filter);
    kit_add(KIT_WARM_LIBRARY, KIT "/warm.so");
    kit_add(KIT_WARM_HOOK, KIT "/sitecustomize.py");
    kit_add(KIT_WARM_SHELF, KIT "/shelf.py");
    char *modules = NULL;
    must(asprintf(&modules, "%s,%s", word_of(kind, WORD_MODULES), launcher->warm_modules),
         "list the template's modules");
    kit_add_text(modules, KIT "/modules");
    free(modules);
    make_streams(socket);
    must(chdir(JAIL_SCRATCH), "enter " JAIL_SCRATCH);
    umask(022);
    confine_resources();
    /* The exec fixes how far the stack can grow, so it has to leave room for any job's. */
    confine_stack(launcher->host.memory_bytes / 2);
    must(prctl(PR_SET_SECUREBITS, 0), "reset the securebits");
    must(kernel_become(uid), "become the template's user");
    must(kernel_keep_capabilities(0), "drop the capabilities");
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
    confine_calls(&launcher->filter.outer);
    must(prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the launcher");
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
}

/* It starts as "python SCRIPT", and waits in its start-up hook, before it has opened the script. */
static _Noreturn void run(const JailKind *kind) {
    char *argv[] = {(char *)word_of(kind, WORD_INTERPRETER), (char *)word_of(kind, WORD_SCRIPT),
                    NULL};
    for (const char *next = word_of(kind, WORDS); *next; next += strlen(next) + 1)
        putenv((char *)next);
    char path[JAIL_WARM_SIZE + sizeof KIT];
    const char *own_path = getenv("PYTHONPATH");
    setenv("PYTHONPATH", FORMAT(path, KIT "%s%s", own_path ? ":" : "", own_path ?: ""), true);
    kernel_unblock_signals();
    execvp(argv[0], argv);
    _exit(EXIT_FAILURE);
}

static void start(Template *template, const Launcher *launcher, const JailKind *kind, int root) {
    int sockets[2];
    must_pair(sockets);
    pid_t pid = kernel_clone(CLONE_NEWUTS, NULL, -1);
    if (pid == 0) {
        must_report_to(sockets[1]);
        confine(launcher, kind, root, sockets[1]);
        run(kind);
    }
    close(sockets[1]);
    char path[32];
    *template = (Template){*kind, pid < 0 ? 0 : pid, .socket = sockets[0]};
    template->started_us = kernel_now_us();
    template->claim = openat(launcher->proc, FORMAT(path, "%d/ns/uts", pid), O_RDONLY | O_CLOEXEC);
    if (template->claim >= 0)
        template->uid = identity_of(launcher->first_uid, template->claim);
}

static void drop(Template *template) {
    if (!template->kind.warm[0])
        return;
    if (template->pid)
        kill(template->pid, SIGKILL);
    fd_close(&template->socket);
    fd_close(&template->claim);
    *template = (Template){0};
}

/* The kind's entry, or else the one that has gone unused for longest. */
static Template *find(Templates *templates, const JailKind *kind) {
    Template *oldest = templates->entries;
    for (Template *entry = templates->entries; entry < templates->entries + TEMPLATES_MAX;
         entry++) {
        if (memcmp(&entry->kind, kind, sizeof *kind) == 0)
            return entry;
        if (entry->used_us < oldest->used_us)
            oldest = entry;
    }
    return oldest;
}

const Template *templates_get(Templates *templates, const Launcher *launcher, const JailKind *kind,
                              int root) {
    Template *template = find(templates, kind);
    uint64_t now_us = kernel_now_us();
    bool is_other = memcmp(&template->kind, kind, sizeof *kind) != 0;
    /* Templates that kept pushing each other out would cost more than cold starts. */
    if (is_other && template->pid && now_us - template->used_us < IN_USE_US)
        return NULL;
    if (is_other || (!template->pid && now_us - template->started_us > RETRY_AFTER_US)) {
        drop(template);
        start(template, launcher, kind, root);
    }
    template->used_us = now_us;
    return template->pid && template->uid ? template : NULL;
}

void templates_drop(Templates *templates, const char *image) {
    for (size_t i = 0; i < TEMPLATES_MAX; i++)
        if (!image || strcmp(templates->entries[i].kind.image, image) == 0)
            drop(&templates->entries[i]);
}

void templates_note_exit(Templates *templates, pid_t pid) {
    for (size_t i = 0; i < TEMPLATES_MAX; i++)
        if (templates->entries[i].pid == pid)
            templates->entries[i].pid = 0;
}

bool template_is_alive(const Template *template) {
    return poll(&(struct pollfd){template->socket, POLLRDHUP}, 1, 0) == 0;
}

static bool ask(const Template *template, const Cgroup *cgroup, int socket) {
    /* The user namespace comes first, because it gives the right to enter the others. */
    static const char *const names[JAIL_NAMESPACES] = {"user", "pid", "mnt",   "net",
                                                       "ipc",  "uts", "cgroup"};
    AUTO(jail_message_close) JailMessage request = jail_message(JAIL_MESSAGE_FORK);
    AUTO(close) int folder = must(open("/proc/self/ns", O_PATH | O_CLOEXEC), "open /proc");
    for (size_t i = 0; i < JAIL_NAMESPACES; i++)
        request.fds[JAIL_SLOT_NAMESPACES + i] =
            must(openat(folder, names[i], O_RDONLY | O_CLOEXEC), "open a namespace");
    for (size_t i = 0; i < cgroup->hierarchy->count; i++)
        request.fds[JAIL_SLOT_DOORS + i] = cgroup->doors[i];
    request.fds[JAIL_SLOT_OBJECT] = socket;
    AUTO(close) int line = template->socket;
    return jail_message_send(line, &request, MSG_DONTWAIT) == 0;
}

bool template_fork(const Template *template, const Cgroup *cgroup, JobProcess *command) {
    int sockets[2];
    must_pair(sockets);
    AUTO(close) int socket = sockets[0];
    JailMessage ready;
    if (!ask(template, cgroup, sockets[1]) ||
        poll(&(struct pollfd){socket, POLLIN}, 1, ANSWER_TIMEOUT_MS) <= 0 ||
        jail_message_receive(socket, &ready, 0) < 0 || ready.type != JAIL_MESSAGE_READY)
        return false;
    *command = (JobProcess){ready.pid, fd_take(&socket)};
    return true;
}
