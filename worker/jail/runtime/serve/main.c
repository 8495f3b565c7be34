/*
 * An episode's command server: see protocol/serve.h. It is static, because the image may have any
 * libc or none. It only moves bytes. Clocks, limits and evidence are all outside the jail.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/scope.h"
#include "worker/jail/kernel.h"
#include "worker/jail/runtime/serve/family.h"
#include "worker/jail/runtime/serve/minder.h"

enum {
    WORKER = STDIN_FILENO,
    STRAYS_MAX = 2048,
    LAST_CHUNKS_MAX = 32, /* More than a pipe holds. A background process may never stop. */
    END_OF_FILE_KEY = 4,
    START_WAIT_US = 1000, /* For a task that is stopped as soon as it is started. */
    START_WAITS_MAX = 2000,
};

typedef struct ServeSlot {
    Family family; /* Its minder is 0 while the slot is free. */
    int streams[MINDER_STREAMS];
    bool is_terminal;
    char *input; /* What the task has yet to take of the last INPUT, or NULL. */
    size_t input_size, input_taken;
} ServeSlot;

static ServeSlot slots[SERVE_SLOTS];
static MinderReport *reports;
/* Pipes of tasks that have ended. Closing one would kill a background process that writes to it. */
static int strays[STRAYS_MAX];
static size_t stray_count;
static struct {
    ServeFrame frame;
    char body[SERVE_CHUNK_BYTES];
} packet;

/* Sends the start of the packet's body. */
static void tell(ServeType type, const ServeSlot *slot, size_t size) {
    packet.frame = (ServeFrame){type, (uint16_t)(slot - slots), (uint32_t)size};
    if (kernel_write_all(WORKER, (const char *)&packet, sizeof packet.frame + size) < 0)
        exit(EXIT_FAILURE);
}

static void hear(void *out, size_t size) {
    for (ssize_t got; size > 0; size -= (size_t)got, out = (char *)out + got)
        if ((got = read(WORKER, out, size)) <= 0)
            exit(got ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Into the packet's body. A stream that has ended is closed. */
static size_t take_output(int *fd) {
    ssize_t size = *fd < 0 ? 0 : read(*fd, packet.body, sizeof packet.body);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        fd_close(fd);
    return size > 0 ? (size_t)size : 0;
}

static void relay(ServeSlot *slot, int stream, int most_chunks) {
    for (size_t size; most_chunks-- > 0 && (size = take_output(&slot->streams[stream]));)
        tell((ServeType)stream, slot, size);
}

static void relay_all(ServeSlot *slot) {
    for (int stream = SERVE_STDOUT; stream <= SERVE_SIDE; stream++)
        relay(slot, stream, LAST_CHUNKS_MAX);
}

static void give_input(ServeSlot *slot) {
    ssize_t size = write(slot->streams[STDIN_FILENO], slot->input + slot->input_taken,
                         slot->input_size - slot->input_taken);
    if (size < 0 ? errno == EAGAIN : (slot->input_taken += (size_t)size) < slot->input_size)
        return;
    free(TAKE(slot->input));
    tell(SERVE_TAKEN, slot, 0);
}

static void end_task(ServeSlot *slot) {
    relay_all(slot);
    fd_close(&slot->streams[STDIN_FILENO]);
    for (int stream = SERVE_STDOUT; stream <= SERVE_SIDE; stream++)
        if (slot->streams[stream] >= 0 && stray_count < STRAYS_MAX)
            strays[stray_count++] = slot->streams[stream];
        else
            fd_close(&slot->streams[stream]);
    free(slot->input);
    free(slot->family.spared);
    *slot = (ServeSlot){0};
    memcpy(packet.body, &reports[slot - slots].end, sizeof(ServeEnd));
    tell(SERVE_END, slot, sizeof(ServeEnd));
}

static int open_terminal(ServeSlot *slot, const ServeStart *start, int *theirs) {
    int master = slot->streams[STDOUT_FILENO] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (master < 0 || unlockpt(master) < 0 || (slot->streams[STDIN_FILENO] = dup(master)) < 0)
        return -1;
    ioctl(master, TIOCSWINSZ, &(struct winsize){start->rows, start->columns});
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if ((theirs[stream] = open(ptsname(master) ?: "", O_RDWR | O_NOCTTY)) < 0)
            return -1;
    return 0;
}

static int open_pipes(ServeSlot *slot, const ServeStart *start, int *theirs) {
    for (int stream = STDIN_FILENO; stream < SERVE_SIDE + (start->has_side != 0); stream++) {
        int ends[2];
        if (pipe(ends) < 0)
            return -1;
        fchmod(ends[0], 0666); /* So that any user can open /dev/stdout. */
        slot->streams[stream] = ends[stream == STDIN_FILENO];
        theirs[stream] = ends[stream != STDIN_FILENO];
        fcntl(slot->streams[stream], F_SETFL, O_NONBLOCK);
    }
    return 0;
}

static void start_task(ServeSlot *slot, const char *body, size_t size) {
    ServeStart start;
    JailPlan plan;
    if (size < sizeof start || jail_plan_parse(&plan, body + sizeof start, size - sizeof start) < 0)
        exit(EXIT_FAILURE);
    memcpy(&start, body, sizeof start);
    MinderReport *report = &reports[slot - slots];
    *report = (MinderReport){.end.wait_status = SIGKILL}; /* Unless its minder lives to tell. */
    *slot = (ServeSlot){.streams = {-1, -1, -1, -1}, .is_terminal = start.rows > 0};
    int theirs[MINDER_STREAMS] = {-1, -1, -1, -1};
    pid_t minder =
        (start.rows ? open_terminal : open_pipes)(slot, &start, theirs) < 0 ? -1 : fork();
    if (minder == 0)
        minder_run(&start, &plan, theirs, report);
    if (minder < 0)
        report->end = (ServeEnd){.failed_stage = SERVE_STAGE_PROCESS, .failure_errno = errno};
    for (int stream = 0; stream < MINDER_STREAMS; stream++)
        fd_close(&theirs[stream]);
    free(plan.argv);
    slot->family.minder = minder;
    if (minder < 0)
        end_task(slot);
}

static void signal_task(ServeSlot *slot, int signal) {
    Family *family = &slot->family;
    for (int waits = 0;
         !(family->command = reports[slot - slots].command) && waits < START_WAITS_MAX; waits++)
        usleep(START_WAIT_US);
    if (family->command)
        family_kill(family, signal);
    else
        kill(family->minder, SIGKILL);
    kill(family->minder, SIGCONT);
}

static void take_input(ServeSlot *slot, char **body, size_t size) {
    if (size == 0 && !slot->is_terminal) {
        fd_close(&slot->streams[STDIN_FILENO]);
        return;
    }
    if (size == 0) /* The first ends a line that has begun. */
        memset(*body, END_OF_FILE_KEY, size = 2);
    free(slot->input);
    slot->input = TAKE(*body);
    slot->input_size = size;
    slot->input_taken = 0;
    give_input(slot);
}

static void obey(void) {
    ServeFrame frame;
    hear(&frame, sizeof frame);
    AUTO(free) char *body = calloc(frame.size + sizeof(struct winsize), 1);
    if (!body || frame.slot >= SERVE_SLOTS)
        exit(EXIT_FAILURE);
    hear(body, frame.size);
    ServeSlot *slot = &slots[frame.slot];
    if (frame.type == SERVE_START)
        start_task(slot, body, frame.size);
    else if (!slot->family.minder) /* Its END is on the way. */
        return;
    else if (frame.type == SERVE_INPUT)
        take_input(slot, &body, frame.size);
    else if (frame.type == SERVE_RESIZE)
        ioctl(slot->streams[STDOUT_FILENO], TIOCSWINSZ, body);
    else if (frame.type == SERVE_MARK)
        family_mark(&slot->family);
    else
        signal_task(slot, frame.type == SERVE_KILL ? SIGKILL : SIGINT);
}

static void reap(int children) {
    struct signalfd_siginfo news;
    if (read(children, &news, sizeof news) < 0)
        exit(EXIT_FAILURE);
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        for (ServeSlot *slot = slots; slot < slots + SERVE_SLOTS; slot++)
            if (slot->family.minder == pid)
                end_task(slot);
}

static void serve_once(int children) {
    static struct pollfd events[2 + SERVE_SLOTS * MINDER_STREAMS + STRAYS_MAX];
    struct pollfd *event = events;
    *event++ = (struct pollfd){WORKER, POLLIN};
    *event++ = (struct pollfd){children, POLLIN};
    for (const ServeSlot *slot = slots; slot < slots + SERVE_SLOTS; slot++)
        for (int stream = 0; slot->family.minder && stream < MINDER_STREAMS; stream++)
            *event++ = (struct pollfd){stream || slot->input ? slot->streams[stream] : -1,
                                       stream ? POLLIN : POLLOUT};
    for (size_t i = 0; i < stray_count; i++)
        *event++ = (struct pollfd){strays[i], POLLIN};
    if (poll(events, (nfds_t)(event - events), -1) < 0)
        return;

    event = events + 2;
    for (ServeSlot *slot = slots; slot < slots + SERVE_SLOTS; slot++) {
        for (int stream = 0; slot->family.minder && stream < MINDER_STREAMS; stream++) {
            if (!event++->revents)
                continue;
            if (stream == STDIN_FILENO)
                give_input(slot);
            else if (stream == SERVE_SIDE)
                relay_all(slot);
            else
                relay(slot, stream, 1);
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < stray_count; i++) {
        if (event++->revents)
            take_output(&strays[i]);
        if (strays[i] >= 0)
            strays[kept++] = strays[i];
    }
    stray_count = kept;
    if (events[1].revents)
        reap(children);
    if (events[0].revents)
        obey();
}

/*
 * An agent that clears up with kill -9 -1 or pkill -9 does not mean to end its episode. This is no
 * boundary: a job that finds another way has only ended its own jail.
 */
static int refuse_kills(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kill, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)getpid(), 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, UINT32_MAX, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(code), code});
}

int main(void) {
    sigset_t all, child;
    sigfillset(&all);
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &all, NULL);
    int children = signalfd(-1, &child, 0); /* It takes descriptor 3, so no stream does. */
    reports = mmap(NULL, SERVE_SLOTS * sizeof *reports, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (children < 0 || reports == MAP_FAILED || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        refuse_kills() < 0)
        return EXIT_FAILURE;
    tell(SERVE_READY, slots, 0);
    for (;;)
        serve_once(children);
}
