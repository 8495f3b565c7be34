#include "producer-cli/client/host/interrupt.h"

#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t noted;

static void note(int number) {
    if (noted)
        _exit(128 + number); /* As a shell reports a signal. */
    noted = number;
}

void interrupt_catch(void) {
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* Not nohup. */
        sigaction(SIGHUP, &action, NULL);
}

int interrupt_signal(void) {
    return noted;
}
