/* The launcher's two parsers. The first byte is how many descriptors come with the packet. */
#include <assert.h>
#include <string.h>
#include <sys/socket.h>

#include "common/base/scope.h"
#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

enum { FDS_MAX = JAIL_SLOTS + 4 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void send_packet(int socket, const uint8_t *data, size_t size, size_t fd_count) {
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(FDS_MAX * sizeof(int))];
    } control = {.space = {0}};
    control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    for (size_t i = 0; i < fd_count; i++)
        memcpy(control.space + CMSG_LEN(i * sizeof(int)), &socket, sizeof(int));
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)data, size},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_SPACE(fd_count * sizeof(int))};
    sendmsg(socket, &header, MSG_DONTWAIT);
}

static int lowest_free_fd(int any) {
    AUTO(close) int fd = dup(any);
    return fd;
}

static void check_name(const char *digest) {
    assert(strnlen(digest, JAIL_DIGEST_SIZE) < JAIL_DIGEST_SIZE && !strpbrk(digest, "./"));
}

static void read_message(const uint8_t *data, size_t size, size_t fd_count) {
    static int sockets[2];
    if (!sockets[1] && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) < 0)
        abort();
    int before = lowest_free_fd(sockets[0]);
    send_packet(sockets[0], data, size, fd_count);
    JailMessage message;
    if (jail_message_receive(sockets[1], &message, MSG_DONTWAIT) == 0) {
        if (message.type == JAIL_MESSAGE_PREPARE)
            check_name(message.kind.image);
        if (message.type == JAIL_MESSAGE_BLOB)
            check_name(message.digest);
        if (message.type == JAIL_MESSAGE_START)
            assert(message.fds[JAIL_SLOT_PLAN] >= 0);
        if (message.type == JAIL_MESSAGE_OPEN) {
            check_name(message.opening.layer);
            assert(message.opening.limits.cpus > 0);
        }
        jail_message_close(&message);
    }
    int after = lowest_free_fd(sockets[0]);
    assert(after == before);
}

static void read_plan(const char *data, size_t size) {
    JailPlan plan;
    if (jail_plan_parse(&plan, data, size) < 0)
        return;
    for (char **argument = plan.argv; *argument; argument++)
        assert(*argument + strlen(*argument) < data + size);
    for (JailPlanEntry entry; jail_plan_next(&plan, &entry) > 0;) {
        assert(entry.path[0] != '/' && strncmp(entry.path, "../", 3) != 0);
        assert(!strstr(entry.path, "/../") && !entry.content[entry.file.size]);
    }
    free(plan.argv);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size) {
        read_message(data + 1, size - 1, data[0] % (FDS_MAX + 1));
        read_plan((const char *)data + 1, size - 1);
    }
    return 0;
}
