/* Ctrl-C, for commands that have something to do before they stop. */
#pragma once

/* From now on the first SIGINT, SIGTERM or SIGHUP is only noted. A second one ends the process. */
void interrupt_catch(void);

/* The signal that was noted, or 0. */
int interrupt_signal(void);
