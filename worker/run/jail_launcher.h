/* Between the parts of the jail client: channels to keepers, some of them opened ahead of need. */
#pragma once

#include "worker/jail/protocol.h"
#include "worker/run/jail.h"

/* Returns the channel of a jail that is built and has never been used. */
int jail_launcher_take(JailLauncher *launcher, const JailKind *kind, Error *error);
/* Has another jail of this kind built, in place of the oldest spare if there are enough. */
void jail_launcher_restock(JailLauncher *launcher, const JailKind *kind);

/* Waits for a message of that type. FAILED, or any other, becomes an error. */
int jail_channel_expect(int channel, JailMessageType type, JailMessage *message, Error *error);
