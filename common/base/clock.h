/* The two clocks. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

static inline int64_t clock_read_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* For intervals: never goes back. */
static inline int64_t clock_steady_us(void) {
    return clock_read_us(CLOCK_MONOTONIC);
}

static inline int64_t clock_steady_ms(void) {
    return clock_steady_us() / 1000;
}

/* Since 1970, for times that other machines read. */
static inline int64_t clock_epoch_ms(void) {
    return clock_read_us(CLOCK_REALTIME) / 1000;
}

static inline struct timeval timeval_of_ms(int64_t ms) {
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}
