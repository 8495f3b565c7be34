/*
 * Carries messages between callers and this worker's switchboard, through Redis, and keeps the
 * episodes' journals there. common/redis/board.h has the keys. It connects when first needed.
 */
#pragma once

#include "common/settings/settings.h"
#include "worker/run/episode/switchboard.h"

struct event_base;

typedef struct Courier Courier;

int courier_new(const Settings *settings, struct event_base *loop, Switchboard *switchboard,
                Courier **out, Error *error);
/* Takes no more messages, and makes no more callbacks. Callers then hear that it is lost. */
void courier_stop(Courier *courier);
/* After that, once no job runs. */
void courier_free(Courier *courier);

/* Fetches the journal that a dead worker left. `done` comes from the loop, and borrows it. */
typedef void CourierRecalled(void *context, CallRecords calls);
void courier_recall(Courier *courier, const Job *job, CourierRecalled *done, void *context);
/* Once the audit record is in Kafka. */
void courier_forget(Courier *courier, const char *batch, const char *id);
