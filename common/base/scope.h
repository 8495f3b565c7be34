/* Scope-exit cleanup and array helpers. Header only, so the launcher can use it too. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

/* `AUTO(job_free) Job *job` calls job_free at scope exit, given DEFINE_AUTO(Job, job_free). */
#define AUTO(destructor) __attribute__((cleanup(destructor##_at_exit), unused))
#define DEFINE_AUTO(Type, destructor)                                                              \
    UNUSED static inline void destructor##_at_exit(Type **object) {                                \
        if (*object)                                                                               \
            destructor(*object);                                                                   \
    }

/* Hands a pointer over to a new owner, so that AUTO leaves it alone. */
#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

static inline void free_at_exit(void *pointer) {
    free(*(void **)pointer);
}

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
static inline void fd_close(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

/* For `AUTO(close) int fd`. */
static inline void close_at_exit(int *fd) {
    fd_close(fd);
}

static inline int fd_take(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}
