/* The delivery ports that run a ticket, through the runner. `context` is the Fleet. */
#pragma once

#include "worker/fleet/work.h"

bool attempt_prepare(void *context, Ticket *ticket);
bool attempt_admit(void *context, Ticket *ticket, const Ticket *waiting);
void attempt_start(void *context, Ticket *ticket);
void attempt_stop(void *context, Ticket *ticket, StopCause cause);
void attempt_withdraw(void *context, Ticket *ticket);
