#include "worker/jail/runtime/gvisor.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "worker/jail/inside/cpus.h"
#include "worker/jail/inside/reaper.h"
#include "worker/jail/kernel.h"
#include "worker/jail/launcher/root.h"
#include "worker/jail/must.h"
#include "worker/jail/runtime/kit.h"

#define GUEST_CAPABILITIES                                                                         \
    "[\"CAP_KILL\", \"CAP_SETGID\", \"CAP_SETPCAP\", \"CAP_SETUID\", \"CAP_SYS_ADMIN\"]"

enum { LOG_BYTES = 300 };

static int log_fd = -1; /* What runsc prints. The job's streams do not pass through it. */

static void write_path(FILE *out, const char *key, const char *top, const char *path) {
    fprintf(out, "\"%s\": \"%s", key, top);
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        fprintf(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    fputs("\", ", out);
}

static void write_mount(FILE *out, const char *top, const char *path, const char *options) {
    fputs(",\n{", out);
    write_path(out, "source", top, path);
    write_path(out, "destination", top, path);
    fprintf(out, "\"type\": \"bind\", \"options\": [\"rbind\", \"nosuid\", \"nodev\"%s]}", options);
}

/* The guest sees one mount where the host has several, so it needs the exceptions spelled out. */
static void write_mounts(FILE *out, const JailMessage *request) {
    const char *const scratch[] = {JAIL_SCRATCH, "/tmp", "/dev/shm", JAIL_HOME};
    bool may_exec = request->opening.scratch_exec;
    for (size_t i = 0; i < COUNT_OF(scratch); i++)
        write_mount(out, scratch[i], "", may_exec ? "" : ", \"noexec\"");
    JailPlan plan = must_map_plan(request);
    for (JailPlanEntry entry; !may_exec && jail_plan_next(&plan, &entry) > 0;)
        if (!entry.file.writable && entry.file.mode & S_IXUSR)
            write_mount(out, JAIL_SCRATCH "/", entry.path, ", \"ro\"");
}

/* Nothing of the job's command or environment is in here. */
static void write_config(const JailMessage *request) {
    FILE *out = fopen(KIT "/config.json", "we");
    must(out ? 0 : -1, "write runsc's configuration");
    fputs("{\"ociVersion\": \"1.0.0\", \"hostname\": \"" JAIL_HOSTNAME "\",\n"
          "\"root\": {\"path\": \"root\", \"readonly\": true},\n"
          "\"process\": {\"args\": [\"" KIT "/init\"], \"cwd\": \"/\", \"capabilities\": {\n"
          "\"bounding\": " GUEST_CAPABILITIES ", \"permitted\": " GUEST_CAPABILITIES ",\n"
          "\"effective\": " GUEST_CAPABILITIES "},\n",
          out);
    uint64_t processes = request->opening.limits.processes - 1; /* The command is not counted. */
    fprintf(out,
            "\"rlimits\": [{\"type\": \"RLIMIT_NPROC\", \"soft\": %" PRIu64 ", \"hard\": %" PRIu64
            "}]},\n",
            processes, processes);
    fputs("\"linux\": {\"namespaces\": [{\"type\": \"pid\"}, {\"type\": \"mount\"}]},\n"
          "\"mounts\": [{\"destination\": \"/proc\", \"type\": \"proc\"},\n"
          "{\"destination\": \"" KIT "\", \"source\": \"" KIT "/guest\", \"type\": \"bind\", "
          "\"options\": [\"bind\", \"ro\"]}",
          out);
    write_mounts(out, request);
    fputs("]}\n", out);
    must(ferror(out) ? -1 : fclose(out), "write runsc's configuration");
}

static void add_to_root(const char *name) {
    char source[PATH_MAX], target[PATH_MAX], link[PATH_MAX] = "";
    struct stat status;
    must(lstat(FORMAT(source, "/%s", name), &status), "look at the image");
    FORMAT(target, KIT "/root/%s", name);
    if (S_ISLNK(status.st_mode)) {
        must(readlink(source, link, sizeof link - 1), "read %s", source);
        must(symlink(link, target), "link %s", source);
        return;
    }
    must(S_ISDIR(status.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG, 0), "make %s",
         source);
    if (strcmp(source, "/proc") != 0 && strcmp(source, "/dev") != 0 && strcmp(source, KIT) != 0)
        must(mount(source, target, NULL, MS_BIND | MS_REC, NULL), "mount %s", source);
}

/* runsc remounts its root with flags of its own, and those of the jail's root are locked. */
static void make_root(void) {
    DIR *top = opendir("/");
    must(top ? mkdir(KIT "/root", 0755) : -1, "make the guest's root");
    for (const struct dirent *entry; top && (entry = readdir(top));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            add_to_root(entry->d_name);
    if (top)
        closedir(top);
}

static _Noreturn void run_runsc(const RuntimeState *state, const JailMessage *request, int socket) {
    must_report_to(socket);
    kit_mount(state->filter);
    must(mkdir(KIT "/guest", 0755), "make the guest's folder");
    must(rename(KIT_FILTER, KIT "/guest/filter"), "give the guest its filter");
    kit_add(KIT_GUEST_INIT, KIT "/guest/init");
    kit_add(KIT_GUEST_STATX, KIT "/guest/statx.so");
    kit_add_text(KIT "/statx.so\n", KIT "/guest/preload");
    cpus_describe(KIT "/guest", cpus_count());
    make_root();
    write_config(request);
    /* runsc makes user namespaces of its own, and has to write their maps. */
    must(mount("proc", "/proc", "proc", ROOT_PROC_FLAGS, NULL), "mount /proc for runsc");
    must(dup2(socket, STDIN_FILENO), "connect runsc");
    must(dup2(log_fd, STDOUT_FILENO), "connect runsc");
    must(dup2(log_fd, STDERR_FILENO), "connect runsc");
    kernel_unblock_signals();

    /* The proxy listens on the jail's loopback, which is all that "host" means in here. */
    char *network = request->opening.proxy_port ? "--network=host" : "--network=none";
    char *argv[] = {"runsc",
                    "--rootless",
                    "--ignore-cgroups",
                    network,
                    "--file-access-mounts=exclusive",
                    "--root=" KIT "/state",
                    "run",
                    "--bundle=" KIT,
                    "job",
                    NULL};
    must(fexecve(state->program, argv, (char *[]){NULL}), "start runsc");
    _exit(EXIT_FAILURE);
}

static JailMessage hear_guest(int socket, JailMessageType type) {
    JailMessage message;
    int result = jail_message_receive(socket, &message, 0);
    if (result == 0 && message.type == type)
        return message;
    char log[LOG_BYTES + 1] = "";
    if (result == 0 && message.type == JAIL_MESSAGE_FAILED)
        FORMAT(log, "%.*s", LOG_BYTES, message.failure.text);
    else
        must(pread(log_fd, log, LOG_BYTES, 0), "read runsc's log");
    must_fail(EIO, "gVisor failed: %.*s", (int)strcspn(log, "\n"), log);
}

void gvisor_boot(RuntimeState *state, const JailMessage *opening) {
    int sockets[2];
    must_pair(sockets);
    log_fd = must(memfd_create("runsc", MFD_CLOEXEC), "make a memfd");
    pid_t pid = must(fork(), "start runsc");
    if (pid == 0)
        run_runsc(state, opening, sockets[1]);
    close(sockets[1]);
    hear_guest(sockets[0], JAIL_MESSAGE_READY);
    state->command = (JobProcess){pid, sockets[0]};
}

void gvisor_start(RuntimeState *state, const JailMessage *request) {
    must_send(state->command.socket, request);
}

/* A job that took over the guest could lie here, so it gets no say beyond its own exit status. */
JailOutcome gvisor_wait(RuntimeState *state, uint64_t started_us) {
    int guest = state->command.socket;
    struct pollfd events[] = {{guest, POLLIN}, {state->keeper, POLLIN}};
    while (must(TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)), "wait for the job") &&
           !events[0].revents) {
        JailMessage order;
        errno = -jail_message_receive(state->keeper, &order, 0);
        must(errno ? -1 : 0, "hear the keeper");
        jail_message_send(guest, &order, MSG_DONTWAIT);
    }
    JailOutcome told = hear_guest(guest, JAIL_MESSAGE_OUTCOME).outcome;
    JailOutcome outcome = {.end = told.end == JAIL_EXEC_FAILED ? JAIL_EXEC_FAILED : JAIL_EXITED,
                           .wait_status = told.wait_status,
                           .failure_errno = told.failure_errno,
                           .bad_workdir = told.bad_workdir,
                           .wall_us = kernel_now_us() - started_us};
    reaper_kill_all();
    return outcome;
}
