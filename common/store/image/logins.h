/* The caller's logins to registries, for a skopeo that runs as another user in another home. */
#pragma once

#include "common/base/error.h"

/*
 * Copies each file in which skopeo looks to its usual place under `home_fd`, which must be
 * private. A credential helper for the reference's registry is asked now, as the caller.
 */
int logins_copy(int home_fd, const char *reference, Error *error);
