#include "worker/jail/runtime/serve/minder.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/base/scope.h"
#include "worker/jail/inside/account.h"
#include "worker/jail/kernel.h"
#include "worker/jail/runtime/serve/files.h"

enum { WORD_USER, WORD_CWD, WORD_FIRST };

static _Noreturn void give_up(MinderReport *report, ServeStage stage, int code) {
    report->end.failed_stage = (int32_t)stage;
    report->end.failure_errno = code;
    _exit(EXIT_FAILURE);
}

/* Returns an errno. Only a server that is root in its jail can become another user. */
static int become(const char *word) {
    static Account account;
    if (strlen(word) >= JAIL_USER_SIZE || !account_find(word, &account))
        return ENOENT;
    if (account.uid == getuid() && account.gid == getgid())
        return 0;
    /* The capabilities go with root's uid. */
    if (account_become(&account) < 0 || putenv(account.variables[0]) ||
        putenv(account.variables[1]))
        return errno == ENOENT ? EPERM : errno;
    return 0;
}

static _Noreturn void execute(const ServeStart *start, char **words, MinderReport *report) {
    if (start->task == SERVE_TASK_SHELL) {
        words[0] = "bash";
        execvp(words[0], words);
        words[0] = "sh";
    }
    execvp(words[0], words);
    give_up(report, SERVE_STAGE_EXEC, errno);
}

static _Noreturn void perform(const ServeStart *start, const JailPlan *plan, MinderReport *report) {
    setsid();
    report->command = getpid();
    if (start->rows)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    char **words = plan->argv;
    int code = *words[WORD_USER] ? become(words[WORD_USER]) : 0;
    if (code)
        give_up(report, SERVE_STAGE_USER, code);
    if (*words[WORD_CWD] && chdir(words[WORD_CWD]) < 0)
        give_up(report, SERVE_STAGE_FOLDER, errno);
    for (char **variable = plan->env; *variable; variable++)
        putenv(*variable);
    kernel_unblock_signals();
    words += WORD_FIRST;
    if (start->task == SERVE_TASK_COMMAND || start->task == SERVE_TASK_SHELL)
        execute(start, words, report);
    if ((code = files_perform(start, words[0], words[1], &report->end.mode)))
        give_up(report, SERVE_STAGE_FILE, code);
    _exit(EXIT_SUCCESS);
}

void minder_run(const ServeStart *start, const JailPlan *plan, const int streams[MINDER_STREAMS],
                MinderReport *report) {
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* gVisor lacks it: see family.c. */
    int count = 0;
    for (; count < MINDER_STREAMS && streams[count] >= 0; count++)
        if (dup2(streams[count], count) < 0)
            give_up(report, SERVE_STAGE_PROCESS, errno);
    int side = count - 1;
    pid_t command = kernel_close_others(&side, 1) < 0 ? -1 : fork();
    if (command < 0)
        give_up(report, SERVE_STAGE_PROCESS, errno);
    if (command == 0)
        perform(start, plan, report);
    while (count > 0)
        close(--count);
    int status = 0;
    for (pid_t ended = 0; ended != command && (ended >= 0 || errno == EINTR);)
        ended = waitpid(-1, &status, __WALL);
    report->end.wait_status = status;
    _exit(EXIT_SUCCESS);
}
