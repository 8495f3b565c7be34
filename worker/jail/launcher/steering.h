/*
 * Hands a jail's TCP connections to the proxy's listener, on whatever port they were made. The
 * kernel asks a small BPF program before it looks for a listening socket. The proxy therefore
 * occupies no port, and a job's server on 0.0.0.0:80 never gets a request for an allowed host.
 */
#pragma once

#include "worker/jail/protocol/network.h"

/*
 * Returns a descriptor that keeps the steering in force in the network namespace `space`, or -1 if
 * the host does not allow BPF. A jail without steering can reach less, never more.
 */
int steering_attach(const JailNetwork *network, int space, int listener);
