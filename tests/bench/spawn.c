/*
 * usage: bench_spawn AT_ONCE PAUSE_MS < COMMANDS
 * Runs commands, one a line with tabs between the words, by plain fork and exec. Prints how many
 * microseconds each took, and fails if any does not exit 0.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "common/base/scope.h"
#include "tests/bench/words.h"

enum { MAX_AT_ONCE = 1024 };

typedef struct Child {
    pid_t pid;
    int64_t started_us;
} Child;

static Child start(char *line, int null) {
    Words words = words_split(line);
    Child child = {.started_us = clock_steady_us()};
    child.pid = fork();
    if (child.pid == 0)
        words_exec(&words, null);
    return child;
}

/* Returns the place in `children` that is free again. */
static long reap(Child *children) {
    int status = 0;
    pid_t pid = wait(&status);
    if (pid < 0 || status != 0) {
        fprintf(stderr, "bench_spawn: a command ended with wait status %d\n", status);
        exit(1);
    }
    long place = 0;
    while (children[place].pid != pid)
        place++;
    printf("%" PRId64 "\n", clock_steady_us() - children[place].started_us);
    return place;
}

int main(int argc, char **argv) {
    static Child children[MAX_AT_ONCE];
    long at_once = argc == 3 ? strtol(argv[1], NULL, 10) : 0, running = 0;
    if (at_once < 1 || at_once > MAX_AT_ONCE)
        return 2;
    long pause_ms = strtol(argv[2], NULL, 10);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    char line[WORDS_LINE_SIZE];
    while (fgets(line, sizeof line, stdin)) {
        long place = running < at_once ? running++ : reap(children);
        if (pause_ms)
            usleep((useconds_t)pause_ms * 1000);
        children[place] = start(line, null);
    }
    while (running-- > 0)
        reap(children);
    return 0;
}
