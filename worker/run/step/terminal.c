#include "worker/run/step/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "common/base/io.h"

enum { CHUNK_BYTES = 4096 };

typedef struct Relay {
    const RunTerminal *terminal;
    Output *output;
    int master;
    char typed[CHUNK_BYTES]; /* What the jail has not taken yet. */
    size_t typed_size;
} Relay;

static struct winsize window_size(const RunTerminal *terminal) {
    struct winsize size;
    if (ioctl(terminal->input_fd, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
        size = (struct winsize){.ws_row = 24, .ws_col = 80};
    return size;
}

void terminal_describe(const RunTerminal *terminal, JailCommand *command) {
    struct winsize size = window_size(terminal);
    command->terminal = true;
    command->terminal_rows = size.ws_row;
    command->terminal_columns = size.ws_col;
}

static ssize_t copy_out(Relay *relay) {
    char data[CHUNK_BYTES];
    ssize_t size = read(relay->master, data, sizeof data);
    if (size > 0) {
        output_feed(relay->output, 0, (Bytes){data, (size_t)size});
        fd_write_all(relay->terminal->output_fd, (Bytes){data, (size_t)size});
    }
    return size;
}

/* Returns false once the caller's terminal has gone. */
static bool take_keys(Relay *relay) {
    ssize_t size = read(relay->terminal->input_fd, relay->typed, sizeof relay->typed);
    relay->typed_size = size > 0 ? (size_t)size : 0;
    return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

static void give_keys(Relay *relay) {
    ssize_t size = write(relay->master, relay->typed, relay->typed_size);
    if (size <= 0)
        return;
    relay->typed_size -= (size_t)size;
    memmove(relay->typed, relay->typed + size, relay->typed_size);
}

static void resize(const Relay *relay) {
    struct signalfd_siginfo signal;
    if (read(relay->terminal->resize_fd, &signal, sizeof signal) < 0)
        return;
    struct winsize size = window_size(relay->terminal);
    ioctl(relay->master, TIOCSWINSZ, &size);
}

static void relay_until_end(const RunTerminal *terminal, Jail *jail, int cancel_fd,
                            Output *output) {
    AUTO(close) int master = jail_take_terminal(jail);
    Relay relay = {.terminal = terminal, .output = output, .master = master};
    fcntl(master, F_SETFL, O_NONBLOCK);
    enum { KEYS, MASTER, RESIZE, CANCEL, JAIL };
    struct pollfd fds[] = {
        [KEYS] = {-1, POLLIN},
        [MASTER] = {master, POLLIN},
        [RESIZE] = {terminal->resize_fd, POLLIN},
        [CANCEL] = {cancel_fd, POLLIN},
        [JAIL] = {jail_fd(jail), POLLIN},
    };
    while (!fds[JAIL].revents) {
        fds[KEYS].fd = relay.typed_size == 0 ? terminal->input_fd : -1;
        fds[MASTER].events = relay.typed_size == 0 ? POLLIN : POLLIN | POLLOUT;
        if (poll(fds, COUNT_OF(fds), -1) < 0)
            continue;
        if (fds[RESIZE].revents)
            resize(&relay);
        if (fds[MASTER].revents & POLLOUT)
            give_keys(&relay);
        if ((fds[MASTER].revents & ~POLLOUT) && copy_out(&relay) < 0 && errno == EIO)
            fds[MASTER].fd = -1;
        if (fds[CANCEL].revents || (fds[KEYS].revents && !take_keys(&relay))) {
            jail_kill(jail);
            return;
        }
    }
    while (copy_out(&relay) > 0)
        continue;
}

void terminal_relay(const RunTerminal *terminal, Jail *jail, int cancel_fd, Output *output) {
    struct termios saved = {0};
    bool restore = tcgetattr(terminal->input_fd, &saved) == 0;
    struct termios raw = saved;
    cfmakeraw(&raw);
    if (restore)
        tcsetattr(terminal->input_fd, TCSANOW, &raw);
    relay_until_end(terminal, jail, cancel_fd, output);
    /* The flush drops what the jail may have had the terminal type back, for the caller's shell. */
    if (restore)
        tcsetattr(terminal->input_fd, TCSAFLUSH, &saved);
}
