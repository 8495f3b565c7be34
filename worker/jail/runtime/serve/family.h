/* A task's processes, as /proc shows them. A task's minder adopts its orphans, so none escapes. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

typedef struct Family {
    pid_t minder, command;
    pid_t *spared; /* Sorted. */
    size_t spared_count;
} Family;

/* Spares the processes that exist now, and whatever they start. The command is never spared. */
void family_mark(Family *family);
/* Kills the command's descendants, and then sends it the signal. */
void family_kill(const Family *family, int signal);
