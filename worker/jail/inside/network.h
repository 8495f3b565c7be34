/* The proxy's sockets in a jail, and what leads a job to them. */
#pragma once

#include "worker/jail/protocol/protocol.h"

/* In each image's root: what a networked jail shows in place of the files of the same name. */
#define NETWORK_RESOLV_CONF "etc/mayfly/resolv.conf"
#define NETWORK_NSSWITCH_CONF "etc/mayfly/nsswitch.conf"

/*
 * In init. Puts the listener in `started`. Where the keeper can steer connections to it, adds the
 * socket for DNS too. Where it cannot, only the proxy's own port leads to the proxy.
 */
void network_open(const JailOpening *opening, int keeper, JailMessage *started);
