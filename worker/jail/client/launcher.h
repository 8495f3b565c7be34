/* Between the parts of the jail client: channels to keepers, some of them opened ahead of need. */
#pragma once

#include "worker/jail/client/jail.h"
#include "worker/jail/protocol/protocol.h"

/* The line to a keeper. */
typedef struct JailChannel {
    JailKind kind;
    int fd;
    int64_t opened_ms, stocked_ms;
} JailChannel;

/* Fills in the rest of `channel`, for a jail of its kind that is built and has never been used. */
int jail_launcher_take(JailLauncher *launcher, JailChannel *channel, Error *error);
/*
 * Ends the channel's jail, and has another of its kind built if the spares have room.
 * `went_well` says that the keeper has given its outcome; then all that waits for a restocking.
 */
void jail_launcher_give_back(JailLauncher *launcher, JailChannel *channel, bool went_well);

/* Waits for a message of that type. FAILED, or any other, becomes an error. */
int jail_channel_expect(int channel, JailMessageType type, JailMessage *message, Error *error);
