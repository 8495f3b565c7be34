#include "worker/jail/must.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

static int upstream = -1;

void must_report_to(int socket) {
    upstream = socket;
}

__attribute__((format(printf, 3, 0))) static void send_text(int socket, int code,
                                                            const char *format, va_list arguments) {
    JailMessage message = jail_message(JAIL_MESSAGE_FAILED);
    message.failure.code = code > 0 ? code : EIO;
    vsnprintf(message.failure.text, sizeof message.failure.text, format, arguments);
    jail_message_send(socket, &message, MSG_DONTWAIT);
}

void failure_send(int socket, int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_text(socket, code, format, arguments);
    va_end(arguments);
}

void must_fail(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_text(upstream, code, format, arguments);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

int must(long result, const char *step, ...) {
    if (result >= 0)
        return (int)result;
    int code = errno;
    char text[400];
    va_list arguments;
    va_start(arguments, step);
    vsnprintf(text, sizeof text, step, arguments);
    va_end(arguments);
    must_fail(code, "cannot %s: %s", text, strerror(code));
}

void must_send(int socket, const JailMessage *message) {
    must(jail_message_send(socket, message, MSG_DONTWAIT), "send a message");
}

JailMessage must_receive(int socket, JailMessageType type) {
    JailMessage message;
    int result = jail_message_receive(socket, &message, 0);
    if (result == -EPIPE)
        _exit(EXIT_FAILURE);
    if (result == 0 && message.type == JAIL_MESSAGE_FAILED)
        must_fail(message.failure.code, "%s", message.failure.text);
    if (result < 0 || message.type != type)
        must_fail(EBADMSG, "the launcher got a malformed or unexpected message");
    return message;
}

void must_pair(int sockets[2]) {
    must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), "make a socket pair");
}

JailPlan must_map_plan(const JailMessage *request) {
    JailPlan plan = {0};
    if (request->fds[JAIL_SLOT_PLAN] >= 0 && jail_plan_map(&plan, request->fds[JAIL_SLOT_PLAN]) < 0)
        must_fail(EBADMSG, "cannot read the job's command and files");
    return plan;
}

char *must_format(char *out, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out, size, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= size)
        must_fail(ENAMETOOLONG, "this is too long for the launcher: %.100s", out);
    return out;
}
