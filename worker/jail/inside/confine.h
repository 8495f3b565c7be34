/* Taking privilege from a job's process, in steps. It starts with the capabilities of init. */
#pragma once

#include <linux/capability.h>
#include <stdint.h>

#include "worker/jail/inside/account.h"
#include "worker/jail/inside/filter.h"

/* What root has, over the files and processes of its own jail. */
#define CONFINE_ROOT_CAPABILITIES                                                                  \
    (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID |              \
     1U << CAP_KILL | 1U << CAP_SETGID | 1U << CAP_SETUID)

/* For this process and all that come of it. Needs CAP_SYS_ADMIN, or else no_new_privs. */
void confine_calls(const FilterPart *part);
/* A part of confine_heirs. */
void confine_resources(void);
/* Takes a JailLimits.stack_bytes, and returns the size that is in force. */
uint64_t confine_stack(uint64_t bytes);
/* What a job can inherit, so that its init can do it ahead of time. Capabilities stay in effect. */
void confine_heirs(bool allows_root);
/* The rest, after confine_heirs and the outer filter. Keeps only the streams and init's `socket`.
 * Without an `account`, the job is JAIL_UID.
 */
void confine_job(int socket, const Filter *filter, const Account *account);
