/* The transport to this machine's jail, through a child process: see local_worker.h. */
#pragma once

#include "producer-cli/client/transport/transport.h"

int local_transport_open(Transport *transport, bool one_at_a_time, Error *error);
