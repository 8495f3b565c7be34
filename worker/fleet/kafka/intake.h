/*
 * The group consumer. Each lane's records wait in a queue of their own, which librdkafka stops
 * filling when it is full, so a backlog needs no pausing and never hides an interactive job.
 * The consumer's main queue carries only rebalances and errors, and is always served.
 */
#pragma once

#include "common/kafka/notebook.h"
#include "worker/delivery/owner.h"
#include "worker/fleet/hub.h"

typedef struct Intake Intake;

typedef struct IntakeParts {
    Hub *hub;
    Owner *owner;
    const Topics *topics;
    /* Calls owner_accept() for the record, or returns false while its schema is being looked up. */
    bool (*accept)(void *context, Lane lane, const rd_kafka_message_t *message,
                   int64_t received_ms);
    void *context;
} IntakeParts;

int intake_check_settings(const Settings *settings, Error *error);
/* Subscribes to both job topics. */
int intake_new(const Settings *settings, IntakeParts parts, Intake **out, Error *error);
/* Leaves the group, so that the partitions move at once. */
void intake_leave(Intake *intake);
void intake_free(Intake *intake);

/* Offers records while the owner wants them. Returns whether it should step again now. */
bool intake_read(Intake *intake);

/* The owner's `rejoin` port. */
void intake_rejoin(Intake *intake);

/* For requests from other threads. */
rd_kafka_t *intake_client(const Intake *intake);
/* The member and generation that received the current assignment, serialised. */
Bytes intake_membership(const Intake *intake);

/*
 * The broker does not fence a commit that has no member id, and the library forgets its id when
 * the session is lost. So a membership is of use only if it holds `member_id`, which may be NULL.
 */
bool membership_names(Bytes membership, const char *member_id);
