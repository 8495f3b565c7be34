#include "worker/jail/protocol/protocol.h"

#include <string.h>
#include <sys/socket.h>

#include "common/base/scope.h"

#define SLOT(name) (1U << JAIL_SLOT_##name)
#define SLOT_RANGE(name) (((1U << JAIL_##name) - 1) << JAIL_SLOT_##name)
#define STDIO (SLOT(STDIN) | SLOT(STDOUT) | SLOT(STDERR))
#define PACKET_OFFSET offsetof(JailMessage, type)
#define HEADER_SIZE (offsetof(JailMessage, failure) - PACKET_OFFSET)

typedef union Control {
    struct cmsghdr header;
    char space[CMSG_SPACE(JAIL_SLOTS * sizeof(int))];
} Control;

bool jail_digest_is_valid(const char *digest) {
    return strnlen(digest, JAIL_DIGEST_SIZE) == JAIL_DIGEST_SIZE - 1 &&
           strspn(digest, "0123456789abcdef") == JAIL_DIGEST_SIZE - 1;
}

static bool within(uint64_t value, uint64_t least, unsigned bits) {
    return value >= least && value <= 1ULL << bits;
}

/* The upper bounds only keep the launcher's arithmetic from overflowing. Policy is the worker's. */
bool jail_limits_are_valid(const JailLimits *limits) {
    return within(limits->timeout_ms, 1, 40) && within(limits->cpu_time_ms, 0, 40) &&
           within(limits->grace_ms, 0, 42) && within(limits->memory_bytes, 1, 56) &&
           within(limits->scratch_bytes, 1, 56) && within(limits->processes, 1, 21) &&
           limits->cpus > 0 && limits->cpus <= 65536;
}

static bool prepare_is_valid(const JailMessage *message) {
    const JailKind *kind = &message->kind;
    return (!kind->image[0] || jail_digest_is_valid(kind->image)) &&
           kind->runtime < JAIL_RUNTIMES && !kind->warm[JAIL_WARM_SIZE - 1] &&
           !kind->warm[JAIL_WARM_SIZE - 2] && (!kind->warm[0] || kind->runtime == JAIL_NATIVE) &&
           (!kind->own_root.disk_mib || (!kind->warm[0] && kind->runtime == JAIL_NATIVE));
}

static bool opening_is_valid(const JailMessage *message) {
    const JailOpening *opening = &message->opening;
    return jail_limits_are_valid(&opening->limits) && !opening->user[JAIL_USER_SIZE - 1] &&
           (!opening->layer[0] || jail_digest_is_valid(opening->layer)) &&
           (!opening->kept_build[0] || jail_digest_is_valid(opening->kept_build));
}

static bool start_is_valid(const JailMessage *message) {
    return (message->start.terminal || (message->slots & STDIO) == STDIO) &&
           !message->start.workdir[JAIL_WORKDIR_SIZE - 1];
}

static bool failure_is_valid(const JailMessage *message) {
    const JailFailure *failure = &message->failure;
    return failure->code > 0 && memchr(failure->text, 0, sizeof failure->text);
}

static bool blob_is_valid(const JailMessage *message) {
    return jail_digest_is_valid(message->digest);
}

static const struct MessageForm {
    size_t body_size;
    uint32_t required_slots, optional_slots;
    bool (*is_valid)(const JailMessage *message);
} shapes[JAIL_MESSAGE_TYPES] = {
    [JAIL_MESSAGE_HELLO] = {sizeof(JailHost)},
    [JAIL_MESSAGE_PREPARE] = {sizeof(JailKind), SLOT(OBJECT), 0, prepare_is_valid},
    [JAIL_MESSAGE_READY] = {sizeof(int32_t), 0, SLOT(OBJECT) | SLOT(NAMESPACES)},
    [JAIL_MESSAGE_OPEN] = {sizeof(JailOpening), 0, SLOT(PLAN) | SLOT(BUILD) | SLOT(LAYER),
                           opening_is_valid},
    [JAIL_MESSAGE_START] = {sizeof(JailStart), SLOT(PLAN), STDIO, start_is_valid},
    [JAIL_MESSAGE_STARTED] = {sizeof(uint64_t), 0,
                              SLOT(LISTENER) | SLOT(RESOLVER) | SLOT(TERMINAL) | SLOT(OBJECT)},
    [JAIL_MESSAGE_KILL] = {0},
    [JAIL_MESSAGE_RENEW] = {0},
    [JAIL_MESSAGE_WARM] = {0},
    [JAIL_MESSAGE_WARN] = {0},
    [JAIL_MESSAGE_TRIM] = {0},
    [JAIL_MESSAGE_OUTCOME] = {sizeof(JailOutcome), 0, SLOT(OBJECT)},
    [JAIL_MESSAGE_MEASURE] = {0},
    [JAIL_MESSAGE_MEASURED] = {sizeof(JailGauges)},
    [JAIL_MESSAGE_SHARE] = {0},
    [JAIL_MESSAGE_SHARED] = {0, SLOT(OBJECT)},
    [JAIL_MESSAGE_STEER] = {0, SLOT(OBJECT) | SLOT(LISTENER) | SLOT(NAMESPACES)},
    [JAIL_MESSAGE_STEERED] = {0, 0, SLOT(OBJECT)},
    [JAIL_MESSAGE_SAVE] = {0, SLOT(OBJECT) | SLOT(STDOUT)},
    [JAIL_MESSAGE_ROOT] = {sizeof(uint32_t), SLOT(OBJECT), SLOT(DISK) | SLOT(BASE) | SLOT(OWNERS)},
    [JAIL_MESSAGE_FAILED] = {sizeof(JailFailure), 0, 0, failure_is_valid},
    [JAIL_MESSAGE_BLOB] = {JAIL_DIGEST_SIZE, SLOT(OBJECT), 0, blob_is_valid},
    [JAIL_MESSAGE_FORK] = {0, SLOT(OBJECT) | SLOT_RANGE(NAMESPACES), SLOT_RANGE(DOORS)},
};

bool jail_message_is_valid(const JailMessage *message, size_t size, size_t fd_count) {
    if (size < HEADER_SIZE || message->type >= JAIL_MESSAGE_TYPES)
        return false;
    const struct MessageForm *shape = &shapes[message->type];
    return size == HEADER_SIZE + shape->body_size &&
           (message->slots & ~shape->optional_slots) == shape->required_slots &&
           (size_t)__builtin_popcount(message->slots) == fd_count &&
           (!shape->is_valid || shape->is_valid(message));
}

JailMessage jail_message(JailMessageType type) {
    JailMessage message;
    memset(&message, 0, sizeof message);
    memset(message.fds, -1, sizeof message.fds);
    message.type = type;
    return message;
}

void jail_message_close(JailMessage *message) {
    for (size_t slot = 0; slot < JAIL_SLOTS; slot++)
        fd_close(&message->fds[slot]);
}

int jail_message_send(int socket, const JailMessage *message, int flags) {
    JailMessage copy = *message;
    Control control = {.space = {0}};
    size_t count = 0;
    copy.slots = 0;
    for (size_t slot = 0; slot < JAIL_SLOTS; slot++) {
        if (copy.fds[slot] < 0)
            continue;
        copy.slots |= 1U << slot;
        memcpy(control.space + CMSG_LEN(count++ * sizeof(int)), &copy.fds[slot], sizeof(int));
    }
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;

    struct iovec packet = {(char *)&copy + PACKET_OFFSET,
                           HEADER_SIZE + shapes[copy.type].body_size};
    struct msghdr header = {.msg_iov = &packet,
                            .msg_iovlen = 1,
                            .msg_control = count ? &control : NULL,
                            .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    return TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int jail_message_receive(int socket, JailMessage *message, int flags) {
    *message = jail_message(JAIL_MESSAGE_TYPES);
    Control control;
    struct iovec packet = {(char *)message + PACKET_OFFSET, sizeof *message - PACKET_OFFSET};
    struct msghdr header = {.msg_iov = &packet,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC));
    /* A peer that left with mail unread causes one reset, ahead of its own last words. */
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;

    int fds[sizeof control / sizeof(int)] = {0};
    size_t count = 0;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.space + CMSG_LEN(0), count * sizeof(int));
    }
    if (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC) ||
        !jail_message_is_valid(message, (size_t)size, count)) {
        while (count)
            close(fds[--count]);
        return size ? -EBADMSG : -EPIPE;
    }
    for (size_t slot = 0, next = 0; slot < JAIL_SLOTS; slot++)
        if (message->slots & 1U << slot)
            message->fds[slot] = fds[next++];
    return 0;
}
