/* systemd's readiness protocol. */
#pragma once

/* Sends a state such as "READY=1" to the service manager, if there is one. */
void notify_manager(const char *state);
