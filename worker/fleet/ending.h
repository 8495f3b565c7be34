/* The result for each way that a ticket can end. */
#pragma once

#include "worker/fleet/work.h"

/* The delivery ports. `context` is the Fleet. */
void ending_conclude(void *context, Ticket *ticket, Ending ending);
void ending_published(void *context, Ticket *ticket);

/* Concludes with a result that no run of this worker made. Takes it over. */
void ending_conclude_with(Work *work, Result *result);
