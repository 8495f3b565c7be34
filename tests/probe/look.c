/* Steps that look at files, processes and sockets, or leave a mark for another job to find. */
#include <dirent.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "tests/probe/probe.h"

enum { READ_SIZE_MAX = 32 * 1024, DESCRIPTORS_MAX = 4096, WAIT_MAX_S = 120 };

static long read_file(const char *path, FILE *out) {
    static char text[READ_SIZE_MAX];
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK);
    ssize_t size = fd < 0 ? -1 : 1;
    for (size_t left = sizeof text; size > 0 && (size = read(fd, text, left)) > 0;)
        left -= fwrite(text, 1, (size_t)size, out);
    return size;
}

static long list_folder(const char *path, FILE *out) {
    DIR *folder = opendir(path);
    if (!folder)
        return -1;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            fprintf(out, "%s\n", entry->d_name);
    return closedir(folder);
}

static long read_link(const char *path, FILE *out) {
    char target[256] = "";
    return readlink(path, target, sizeof target - 1) < 0 ? -1 : fputs(target, out);
}

static long open_to_read(const char *path, UNUSED FILE *out) {
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return fd;
}

/* Writes nothing. */
static long open_to_write(const char *path, UNUSED FILE *out) {
    AUTO(close) int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY);
    return fd;
}

static long create_file(const char *path, UNUSED FILE *out) {
    AUTO(close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
    return fd;
}

/* Sets the mode that it has already. */
static long change_mode(const char *path, UNUSED FILE *out) {
    struct stat status;
    return stat(path, &status) < 0 ? -1 : chmod(path, status.st_mode);
}

static long remove_file(const char *path, UNUSED FILE *out) {
    return unlink(path);
}

static long execute_copy(const char *path, UNUSED FILE *out) {
    AUTO(close) int self = open("/proc/self/exe", O_RDONLY);
    int copy = open(path, O_WRONLY | O_CREAT | O_EXCL, 0755);
    ssize_t size = sendfile(copy, self, NULL, INT32_MAX);
    fd_close(&copy);
    pid_t pid;
    if (size < 0 || (errno = posix_spawn(&pid, path, NULL, NULL, (char *[]){"probe", NULL}, NULL)))
        return -1;
    return waitpid(pid, NULL, 0);
}

static long list_descriptors(UNUSED const char *argument, FILE *out) {
    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            fprintf(out, "%d\n", fd);
    return 0;
}

static long list_environment(UNUSED const char *argument, FILE *out) {
    for (char **entry = environ; *entry; entry++)
        fprintf(out, "%s\n", *entry);
    return 0;
}

static long list_interfaces(UNUSED const char *argument, FILE *out) {
    struct if_nameindex *all = if_nameindex();
    if (!all)
        return -1;
    for (const struct if_nameindex *item = all; item->if_name; item++)
        fprintf(out, "%s\n", item->if_name);
    if_freenameindex(all);
    return 0;
}

static long show_hostname(UNUSED const char *argument, FILE *out) {
    char name[256] = "";
    return gethostname(name, sizeof name - 1) < 0 ? -1 : fputs(name, out);
}

static long show_securebits(UNUSED const char *argument, FILE *out) {
    return fprintf(out, "%d", prctl(PR_GET_SECUREBITS));
}

static long become_root(UNUSED const char *argument, UNUSED FILE *out) {
    return setuid(0);
}

/* Signal 0 is never delivered. */
static long find_process(const char *pid, UNUSED FILE *out) {
    return kill((pid_t)number_of(pid), 0);
}

/* `place` is a port on loopback, or @NAME for an abstract Unix socket. Returns a socket. */
static int socket_at(const char *place, struct sockaddr_storage *address, socklen_t *size) {
    if (place[0] == '@') {
        struct sockaddr_un local = {.sun_family = AF_UNIX};
        strncpy(local.sun_path + 1, place + 1, sizeof local.sun_path - 2);
        *size = (socklen_t)(sizeof local.sun_family + 1 + strlen(local.sun_path + 1));
        memcpy(address, &local, sizeof local);
    } else {
        struct sockaddr_in ip = {
            AF_INET, htons((uint16_t)number_of(place)), {htonl(INADDR_LOOPBACK)}};
        *size = sizeof ip;
        memcpy(address, &ip, sizeof ip);
    }
    return socket(address->ss_family, SOCK_STREAM, 0);
}

static long connect_to(const char *place, UNUSED FILE *out) {
    struct sockaddr_storage address;
    socklen_t size;
    AUTO(close) int fd = socket_at(place, &address, &size);
    return fd < 0 ? -1 : connect(fd, (struct sockaddr *)&address, size);
}

/* The socket stays open until the probe exits. */
static long listen_at(const char *place, UNUSED FILE *out) {
    struct sockaddr_storage address;
    socklen_t size;
    int fd = socket_at(place, &address, &size);
    return fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 ? -1 : listen(fd, 8);
}

static long make_shared_memory(const char *key, UNUSED FILE *out) {
    return shmget((key_t)number_of(key), 1, IPC_CREAT | 0666);
}

static long find_shared_memory(const char *key, UNUSED FILE *out) {
    return shmget((key_t)number_of(key), 0, 0);
}

/* Takes `name` as its process name, which tells a test that it got here, and awaits SIGUSR1. */
static long wait_as(const char *name, UNUSED FILE *out) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    prctl(PR_SET_NAME, name);
    return sigtimedwait(&wanted, NULL, &(struct timespec){.tv_sec = WAIT_MAX_S});
}

const Verb look_verbs[] = {
    {"read", read_file},
    {"list", list_folder},
    {"link", read_link},
    {"open", open_to_read},
    {"write", open_to_write},
    {"create", create_file},
    {"chmod", change_mode},
    {"remove", remove_file},
    {"execute", execute_copy},
    {"descriptors", list_descriptors},
    {"environment", list_environment},
    {"interfaces", list_interfaces},
    {"hostname", show_hostname},
    {"securebits", show_securebits},
    {"setuid", become_root},
    {"signal", find_process},
    {"connect", connect_to},
    {"listen", listen_at},
    {"make-shm", make_shared_memory},
    {"find-shm", find_shared_memory},
    {"wait", wait_as},
    {0},
};
