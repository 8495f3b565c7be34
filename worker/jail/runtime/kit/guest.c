/*
 * Process 1 inside gVisor. runsc reports only an exit code, in which "exit 137" and SIGKILL look
 * alike, so this passes on the raw wait status. It is static, because the image may have any libc.
 */
#include <fcntl.h>

#include "worker/jail/inside/command.h"
#include "worker/jail/inside/confine.h"
#include "worker/jail/inside/reaper.h"
#include "worker/jail/runtime/kit/filter_file.h"

/* gVisor lets a job open what we hold, through /proc/1/fd. */
static void let_go_of_the_log(void) {
    AUTO(close) int null = must(open("/dev/null", O_WRONLY | O_CLOEXEC), "open /dev/null");
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        must(dup2(null, fd), "close runsc's log");
}

int main(void) {
    /* It comes as stdin, which is about to be the job's. */
    int host = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    must_report_to(host);
    let_go_of_the_log();
    const Filter *filter = filter_file_read();
    confine_heirs(false);
    confine_calls(&filter->outer);
    JailMessage message = jail_message(JAIL_MESSAGE_READY);
    must_send(host, &message);

    message = must_receive(host, JAIL_MESSAGE_START);
    JailPlan plan = must_map_plan(&message);
    JobProcess command = command_spawn(filter, NULL, &message, &plan, host);
    jail_plan_unmap(&plan);
    jail_message_close(&message);

    message = jail_message(JAIL_MESSAGE_OUTCOME);
    message.outcome = reaper_wait(&command, host, 0);
    must_send(host, &message);
    return 0;
}
