/*
 * Process 1 inside gVisor. runsc reports only an exit code, in which "exit 137" and SIGKILL look
 * alike, so this passes on the raw wait status. It is static, because the image may have any libc.
 */
#include "worker/jail/command.h"
#include "worker/jail/kernel.h"
#include "worker/jail/kit/filter_file.h"

enum { HOST_SOCKET = STDIN_FILENO };

int main(void) {
    must_report_to(HOST_SOCKET);
    struct sock_fprog filter = filter_file_read();
    Command command = command_fork(&filter);
    JailMessage message = jail_message(JAIL_MESSAGE_READY);
    must_send(HOST_SOCKET, &message);

    message = must_receive(HOST_SOCKET, JAIL_MESSAGE_START);
    must_send(command.socket, &message);
    jail_message_close(&message);

    message = jail_message(JAIL_MESSAGE_OUTCOME);
    message.outcome = command_wait(&command, 0);
    must_send(HOST_SOCKET, &message);
    return 0;
}
