/* The job's process. It confines itself completely, and only then learns what it is to run. */
#pragma once

#include "worker/jail/filter.h"

/* Runs in a child of init, and talks to it on `socket`. */
_Noreturn void command_run(int socket, const struct sock_fprog *filter);
