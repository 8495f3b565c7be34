/*
 * The transport to a gateway. The jobs that are queued together travel in one request, a flow,
 * whose answer is their results. A flow that breaks sends its unanswered jobs again, under the same
 * names, so that none runs twice.
 */
#pragma once

#include "producer-cli/client/transport/transport.h"

int remote_transport_open(Transport *transport, Error *error);
