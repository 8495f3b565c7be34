/*
 * Reads the records of the owner's spans a second time, with a consumer of its own, so that the
 * group's consumer can stay at the end of each partition. It fetches a few ahead for each span.
 */
#pragma once

#include "common/kafka/names.h"
#include "common/kafka/topics.h"
#include "worker/delivery/reading.h"
#include "worker/fleet/hub.h"

typedef struct Rereader Rereader;

typedef struct RereaderParts {
    Hub *hub;
    Owner *owner;
    const Settings *settings;
    const Topics *topics;
    /* Shows the record to the owner. Returns false if it has to be shown again. */
    bool (*show)(void *context, Place place, const Flow *span, const JobLetter *letter,
                 int64_t received_ms);
    void *context;
} RereaderParts;

Rereader *rereader_new(RereaderParts parts);
void rereader_free(Rereader *rereader);

/* Shows what it has at hand, and fetches more. Returns whether any span moved. */
bool rereader_read(Rereader *rereader);
