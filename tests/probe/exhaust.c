/* Steps that use up a resource. Each stops at the bound that it is given, jail or no jail. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "tests/probe/probe.h"

enum {
    MIB = 1024 * 1024,
    LIFE_MAX_S = 60,
    SPINNERS = 2,
    LOCKS_PER_FILE = 250,
    LOCKS_PER_HIDDEN_FILE = 100
};

static char block[MIB];

/* Reports how far a loop got, and keeps the errno that stopped it. */
static long report_count(long count, const char *bound, FILE *out) {
    int cause = errno;
    fprintf(out, "%ld", count);
    errno = cause;
    return count < number_of(bound) ? -1 : 0;
}

static void linger(void) {
    sleep(LIFE_MAX_S);
    _exit(0);
}

static long start_children(const char *bound, FILE *out) {
    long count = 0;
    for (pid_t pid; count < number_of(bound) && (pid = fork()) >= 0; count++)
        if (pid == 0)
            linger();
    return report_count(count, bound, out);
}

/* Every process forks again, and tries without rest, up to 2^generations of them. */
static long fork_bomb(const char *generations, UNUSED FILE *out) {
    int64_t end_ms = clock_steady_ms() + LIFE_MAX_S * INT64_C(1000);
    for (long left = number_of(generations); left > 0 && clock_steady_ms() < end_ms;)
        if (fork() >= 0)
            left--;
    linger();
    return 0;
}

static long touch_memory(const char *mib, FILE *out) {
    long count = 0;
    while (count < number_of(mib) &&
           mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1,
                0) != MAP_FAILED)
        count++;
    return report_count(count, mib, out);
}

/* The main process outlives the child, so only Mayfly can end the job for it. */
static long touch_memory_in_child(const char *mib, FILE *out) {
    if (fork() == 0)
        _exit(touch_memory(mib, out) < 0);
    linger();
    return 0;
}

static long write_blocks(int fd, const char *mib, FILE *out) {
    memset(block, 'x', sizeof block);
    size_t size = 0;
    for (ssize_t written = 1; written > 0 && size < (size_t)number_of(mib) * MIB;) {
        written = write(fd, block, MIB - size % MIB);
        size += written > 0 ? (size_t)written : 0;
    }
    return report_count((long)(size / MIB), mib, out);
}

/* Memory that belongs to no process's address space and to no file system with a quota. */
static long fill_memfd(const char *mib, FILE *out) {
    return write_blocks(memfd_create("hoard", 0), mib, out);
}

/* `argument` is MIB:PATH. */
static long fill_file(const char *argument, FILE *out) {
    AUTO(close) int fd = open(strchrnul(argument, '/'), O_WRONLY | O_CREAT | O_EXCL, 0644);
    return fd < 0 ? -1 : write_blocks(fd, argument, out);
}

static long flood_output(const char *mib, FILE *out) {
    return write_blocks(STDERR_FILENO, mib, out);
}

static long make_files(const char *bound, FILE *out) {
    long count = 0;
    for (char name[32]; count < number_of(bound); count++) {
        snprintf(name, sizeof name, "%ld", count);
        AUTO(close) int fd = open(name, O_WRONLY | O_CREAT, 0644);
        if (fd < 0)
            break;
    }
    return report_count(count, bound, out);
}

/* Locks every other byte, of a new file for every few hundred, since a file's list is searched. */
static long take_locks(int command, long bound) {
    long count = 0;
    for (int fd = -1; count < bound; count++) {
        if (count % LOCKS_PER_FILE == 0)
            fd = memfd_create("locked", 0);
        if (fcntl(fd, command, &(struct flock){F_WRLCK, .l_start = 2 * count, .l_len = 1}) < 0)
            break;
    }
    return count;
}

static long take_posix_locks(const char *bound, FILE *out) {
    return report_count(take_locks(F_SETLK, number_of(bound)), bound, out);
}

static long take_ofd_locks(const char *bound, FILE *out) {
    return report_count(take_locks(F_OFD_SETLK, number_of(bound)), bound, out);
}

/* Children that share our descriptors take them. They outlast the child, but leave /proc/locks. */
static long take_unlisted_locks(const char *bound, FILE *out) {
    long count = 0;
    for (int status = 0; count < number_of(bound); count += LOCKS_PER_FILE) {
        if (syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0L, 0L, 0L, 0L) == 0)
            _exit(take_locks(F_SETLK, LOCKS_PER_FILE) < LOCKS_PER_FILE ? errno : 0);
        if (wait(&status) < 0 || (errno = WEXITSTATUS(status)))
            break;
    }
    return report_count(count, bound, out);
}

/* Each file is mapped and closed. Its locks stay, and no descriptor lists them. */
static long take_hidden_locks(const char *bound, FILE *out) {
    long count = 0;
    while (count < number_of(bound)) {
        AUTO(close) int fd = memfd_create("locked", 0);
        for (int i = 0; i < LOCKS_PER_HIDDEN_FILE; i++, count++)
            if (fcntl(fd, F_OFD_SETLK, &(struct flock){F_WRLCK, .l_start = 2L * i, .l_len = 1}) < 0)
                return -1;
        if (mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0) == MAP_FAILED)
            return -1;
    }
    return report_count(count, bound, out);
}

static long make_sparse_file(const char *bytes, UNUSED FILE *out) {
    AUTO(close) int fd = open("sparse", O_WRONLY | O_CREAT, 0644);
    return fd < 0 ? -1 : pwrite(fd, "x", 1, number_of(bytes) - 1);
}

static long make_deep_tree(const char *depth, FILE *out) {
    long count = 0;
    while (count < number_of(depth) && mkdir("d", 0755) == 0 && chdir("d") == 0)
        count++;
    return report_count(count, depth, out) < 0 ? -1 : creat("leaf", 0644);
}

/* Two processes spin for this long by the wall clock. */
static long spin(const char *ms, UNUSED FILE *out) {
    int64_t end_ms = clock_steady_ms() + number_of(ms);
    for (int i = 0; i < SPINNERS; i++) {
        if (fork() != 0)
            continue;
        while (clock_steady_ms() < end_ms) {
        }
        _exit(0);
    }
    while (wait(NULL) > 0) {
    }
    return 0;
}

/* Does all that a process can to outlive whoever started it, and leaves a daemon of this name. */
static long resist(const char *name, UNUSED FILE *out) {
    for (int number = 1; number < NSIG; number++)
        if (number != SIGCHLD)
            signal(number, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, 0);
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? -1 : waitpid(pid, NULL, 0);
    setsid();
    prctl(PR_SET_NAME, name);
    if (fork() == 0)
        linger();
    _exit(0);
}

static long stop_itself(UNUSED const char *argument, UNUSED FILE *out) {
    return raise(SIGSTOP);
}

static long crash(UNUSED const char *argument, UNUSED FILE *out) {
    return raise(SIGSEGV);
}

static long sleep_ms(const char *ms, UNUSED FILE *out) {
    return usleep((useconds_t)number_of(ms) * 1000);
}

const Verb exhaust_verbs[] = {
    {"children", start_children},
    {"fork-bomb", fork_bomb},
    {"memory", touch_memory},
    {"child-memory", touch_memory_in_child},
    {"memfd", fill_memfd},
    {"fill", fill_file},
    {"flood", flood_output},
    {"files", make_files},
    {"locks", take_posix_locks},
    {"hidden-locks", take_hidden_locks},
    {"ofd-locks", take_ofd_locks},
    {"unlisted-locks", take_unlisted_locks},
    {"sparse", make_sparse_file},
    {"deep", make_deep_tree},
    {"spin", spin},
    {"resist", resist},
    {"stop", stop_itself},
    {"crash", crash},
    {"sleep", sleep_ms},
    {0},
};
