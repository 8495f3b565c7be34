/*
 * The transport to a fleet: one producer, and one reader that joins no consumer group. Sending,
 * reading and looking for trouble all block, so each is done in rounds, on a thread. Between its
 * rounds, what each uses belongs to the loop, and so nothing needs a lock.
 */
#pragma once

#include "producer-cli/client/transport/transport.h"

int fleet_transport_open(Transport *transport, bool patient, Error *error);
