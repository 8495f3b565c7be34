/* The result for each way that a job can end. */
#pragma once

#include "worker/fleet/hub.h"
#include "worker/fleet/redis/repeat.h"

/* The runner's `conclude` port. */
void ending_conclude(Hub *hub, Repeats *repeats, Work *work, Conclusion conclusion);
/* The owner's `published` port. */
void ending_published(Hub *hub, const Work *work);
