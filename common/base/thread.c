#include "common/base/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *context,
                 Error *error) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = pthread_create(thread, NULL, body, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (r != 0) {
        errno = r;
        return error_errno(error, "cannot start the %s thread", name);
    }
    pthread_setname_np(*thread, name);
    return 0;
}
