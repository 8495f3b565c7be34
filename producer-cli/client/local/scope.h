/* A cgroup with the controllers that jails need, on a systemd host whose logins lack them. */
#pragma once

/*
 * Moves this process into a new delegated scope, if it needs one and systemd will make one.
 * A failure is left for the launcher to report, since that knows what is missing.
 */
void scope_enter_if_needed(void);
