/* Taking privilege from a job's process, in steps. It starts with the capabilities of init. */
#pragma once

#include <stdint.h>

#include "worker/jail/inside/filter.h"

/* For this process and all that come of it. Needs CAP_SYS_ADMIN, or else no_new_privs. */
void confine_calls(const FilterPart *part);
/* A part of confine_heirs. */
void confine_resources(void);
/* Takes a JailLimits.stack_bytes, and returns the size that is in force. */
uint64_t confine_stack(uint64_t bytes);
/* What a job can inherit, so that its init can do it ahead of time. Capabilities stay in effect. */
void confine_heirs(void);
/* The rest, after confine_heirs and the outer filter. Keeps only the streams and init's `socket`.
 */
void confine_job(int socket, const Filter *filter);
