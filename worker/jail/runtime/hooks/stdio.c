/*
 * Linked into a job's C or C++, so that what it prints does not die in a buffer when a limit stops
 * it. It is built here and linked in any image, so it uses only what every libc has, and only names
 * that a program would not take for its own.
 */
#include <signal.h>
#include <stdio.h>

/* std::cout has a buffer of its own after sync_with_stdio(false). It is zero until it is made. */
extern void *cxx_cout __asm__("_ZSt4cout") __attribute__((weak));
extern void cxx_flush(void *stream) __asm__("_ZNSo5flushEv") __attribute__((weak));

/* The jail sends SIGURG just before a time limit ends the job, so nothing here can do harm. */
static void last_words(int number, siginfo_t *from, void *context) {
    (void)number, (void)context;
    if (from->si_code != SI_USER || from->si_pid > 1)
        return;
    if (cxx_flush && &cxx_cout && cxx_cout)
        cxx_flush(&cxx_cout);
    fflush(stdout);
    sigset_t all;
    sigfillset(&all);
    sigsuspend(&all);
}

/* Not by getenv, which a program may define for itself. */
static int is_contest(void) {
    extern char **variables __asm__("__environ");
    for (char **variable = variables; *variable; variable++) {
        const char *name = "ONLINE_JUDGE=", *text = *variable;
        while (*name && *name == *text)
            name++, text++;
        if (!*name)
            return *text;
    }
    return 0;
}

__attribute__((constructor(101))) static void keep_output(void) {
    struct sigaction action = {.sa_sigaction = last_words, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGURG, &action, NULL);
    /* The memory limit gives no warning. A write for each line is too slow for a contest, though.
     */
    if (!is_contest())
        setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
}
