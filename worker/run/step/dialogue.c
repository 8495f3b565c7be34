#include "worker/run/step/dialogue.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

enum { CHUNK_BYTES = 64 * 1024 };
enum { SPEECH, ERRORS, DELIVERY, JAIL, FDS_EACH };

int party_open(Party *party, Error *error) {
    party->input[0] = party->input[1] = -1;
    if (pipe2(party->input, O_CLOEXEC) < 0 || fcntl(party->input[1], F_SETFL, O_NONBLOCK) < 0)
        return error_errno(error, "The worker could not make a pipe");
    return 0;
}

void party_close(Party *party) {
    fd_close(&party->input[0]);
    fd_close(&party->input[1]);
    buffer_clear(&party->unsent);
}

static void listen_to(Party *speaker) {
    Buffer *unsent = &speaker->unsent;
    ssize_t size =
        read(speaker->output->pipes[0], buffer_reserve(unsent, CHUNK_BYTES), CHUNK_BYTES);
    speaker->is_silent = size == 0 || (size < 0 && speaker->has_ended);
    if (size <= 0)
        return;
    unsent->size = (size_t)size;
    output_feed(speaker->output, 0, buffer_bytes(unsent));
}

/* What is said to one that has ended is dropped, so the speaker neither blocks nor gets SIGPIPE. */
static void deliver(Party *speaker, Party *listener) {
    Buffer *unsent = &speaker->unsent;
    ssize_t size = listener->has_ended || unsent->size == 0
                       ? (ssize_t)unsent->size
                       : write(listener->input[1], unsent->data, unsent->size);
    if (size > 0) {
        unsent->size -= (size_t)size;
        memmove(unsent->data, unsent->data + size, unsent->size);
    }
    if (speaker->is_silent)
        fd_close(&listener->input[1]);
}

static void describe_wait(const Party *speaker, const Party *listener, struct pollfd *fds) {
    bool has_unsent = speaker->unsent.size > 0;
    fds[SPEECH] =
        (struct pollfd){has_unsent || speaker->is_silent ? -1 : speaker->output->pipes[0], POLLIN};
    fds[ERRORS] = (struct pollfd){speaker->output->pipes[1], POLLIN};
    fds[DELIVERY] = (struct pollfd){has_unsent ? listener->input[1] : -1, POLLOUT};
    fds[JAIL] = (struct pollfd){speaker->has_ended ? -1 : jail_fd(speaker->jail), POLLIN};
}

bool dialogue_run(Party *leader, Party *other, int cancel_fd) {
    Party *parties[] = {other, leader};
    const Party *first = NULL;
    struct pollfd fds[2 * FDS_EACH + 1];
    struct pollfd *cancel = &fds[COUNT_OF(fds) - 1];
    *cancel = (struct pollfd){cancel_fd, POLLIN};
    for (size_t i = 0; i < 2; i++)
        fd_close(&parties[i]->output->writing_ends[0]);

    while (!leader->has_ended || !leader->is_silent) {
        for (size_t i = 0; i < 2; i++)
            describe_wait(parties[i], parties[1 - i], &fds[i * FDS_EACH]);
        bool is_draining = leader->has_ended && leader->unsent.size == 0;
        if (poll(fds, COUNT_OF(fds), is_draining ? 0 : -1) < 0)
            continue;
        for (size_t i = 0; i < 2; i++)
            parties[i]->has_ended |= fds[i * FDS_EACH + JAIL].revents != 0;
        for (size_t i = 0; i < 2; i++) {
            Party *party = parties[i];
            const struct pollfd *own = &fds[i * FDS_EACH];
            if (own[SPEECH].revents || (party->has_ended && own[SPEECH].fd >= 0))
                listen_to(party);
            if (own[ERRORS].revents)
                output_read(party->output, 1);
            if (party->is_silent && !first)
                first = party;
            deliver(party, parties[1 - i]);
        }
        if (cancel->revents) {
            jail_kill(leader->jail);
            jail_kill(other->jail);
            cancel->fd = -1;
        }
    }
    return first == leader;
}
