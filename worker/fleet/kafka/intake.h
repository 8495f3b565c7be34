/*
 * The group consumer, and the way in for all job records. Each lane's records wait in a queue of
 * their own, which librdkafka stops filling when it is full, so one lane never holds up the other.
 * The consumer's main queue carries only rebalances and errors, and is always served.
 */
#pragma once

#include "common/kafka/names.h"
#include "common/kafka/notebook.h"
#include "worker/delivery/reading.h"
#include "worker/fleet/hub.h"

typedef struct Intake Intake;

typedef struct IntakeParts {
    Hub *hub;
    Owner *owner;
    const Topics *topics;
    /* Calls owner_accept() for the record, or returns false while its schema is being looked up. */
    bool (*accept)(void *context, const Flow *span, const JobLetter *letter, int64_t received_ms);
    /* Whether the record is finished though its ledger could not say so. */
    bool (*is_audited)(void *context, Place place, int64_t offset);
    void *context;
} IntakeParts;

int intake_check_settings(const Settings *settings, Error *error);
int intake_new(const Settings *settings, IntakeParts parts, Intake **out, Error *error);
/* Joins or leaves the group, unless it has. */
void intake_set_member(Intake *intake, bool member);
bool intake_is_member(const Intake *intake);
/* Leaves the group for good, so that the partitions move at once. */
void intake_leave(Intake *intake);
void intake_free(Intake *intake);

/* Shows records while the owner wants them. Returns whether it should step again now. */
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
