/* The launcher's own loop. */
#pragma once

#include "worker/jail/launcher/launcher.h"

/* Serves the worker on `socket` until it hangs up, then waits until every jail is gone. */
void launcher_serve(Launcher *launcher, int socket);
