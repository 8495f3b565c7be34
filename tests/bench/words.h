/* A command as the benchmark's programs read it: one line, with tabs between the words. */
#pragma once

#include <string.h>
#include <unistd.h>

enum { WORDS_MAX = 64, WORDS_LINE_SIZE = 4096 };

typedef struct Words {
    char *items[WORDS_MAX + 1];
} Words;

static inline Words words_split(char *line) {
    Words words = {0};
    line[strcspn(line, "\n")] = '\0';
    for (size_t i = 0; line && i < WORDS_MAX; i++)
        words.items[i] = strsep(&line, "\t");
    return words;
}

/* `null` becomes stdin and stdout. */
static inline _Noreturn void words_exec(const Words *words, int null) {
    if (words->items[0] && dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0)
        execv(words->items[0], words->items);
    _exit(127);
}
