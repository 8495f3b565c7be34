/*
 * Local jails for a user who is not root. The worker gets a user namespace in which that user is
 * root, and whose other ids are the user's subordinate ones. In there it builds the usual jails, so
 * a job still has a uid that is neither its init's nor the user's.
 */
#pragma once

#include <sys/types.h>

#include "common/settings/settings.h"

/* Moves the state folder into the user's home, unless the user is root or has chosen one. */
void rootless_adapt_settings(Settings *settings, Arena *arena);

/* The two ends of one exchange. The first is for a new worker, which exits if it fails. */
void rootless_enter(int socket);
int rootless_admit(int socket, pid_t worker, const Settings *settings, Error *error);
