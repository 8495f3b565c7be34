/* What the two halves of the delivery state machine need from each other. */
#pragma once

#include "worker/delivery/delivery.h"

/* Moves every ticket on as far as it can go, and takes the census. */
void schedule_step(Delivery *delivery);
/* How many of a lane's waiting tickets may hold a lease. */
size_t schedule_ahead_max(const Delivery *delivery);

/* Whether a ticket without a home may yet be read again by this worker. */
bool delivery_expects(const Delivery *delivery, const Ticket *ticket);
