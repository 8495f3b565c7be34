/*
 * The results that a fleet's transport has read. Most are other clients', so one round copies
 * records, the loop picks those that someone waits for, and the next round decodes only those.
 */
#pragma once

#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/transport/request.h"

typedef struct InboxItem {
    const char *batch;
    const char *id;
    Bytes value;
    Result *result;
    const char *failure; /* Why it cannot be decoded. */
} InboxItem;

/* Set the first group and zero the rest. */
typedef struct Inbox {
    Cluster *cluster;
    const Manifest *start;
    bool may_wait; /* For a moment, if there is no record yet. */

    bool started;
    bool decoded;
    Arena arena;
    LIST(InboxItem) items;
    Error failure; /* Empty unless the last round could not read. */
} Inbox;

/* One round. It blocks. */
void inbox_fill(Inbox *inbox);
/* Whether it has a result under the name of a job that is not yet known to be sent. */
bool inbox_is_early(const Inbox *inbox, RequestTable *requests);
/* After each round: answers the requests that it can. Returns whether the round found anything. */
bool inbox_empty(Inbox *inbox, RequestTable *requests);
void inbox_clear(Inbox *inbox);
