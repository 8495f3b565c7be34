/*
 * The group consumer. Each lane's records wait in a queue of their own, which librdkafka stops
 * filling when it is full, so a backlog needs no pausing and never hides an interactive job.
 * The consumer's main queue carries only rebalances and errors, and is always served.
 */
#pragma once

#include "worker/fleet/fleet.h"

typedef struct Intake Intake;

int intake_check_settings(const Settings *settings, Error *error);
/* Subscribes to both job topics. */
int intake_new(Fleet *fleet, Intake **out, Error *error);
/* Leaves the group, so that the partitions move at once. */
void intake_leave(Intake *intake);
void intake_free(Intake *intake);

/* Offers records while the state machine wants them. Returns whether it should step again now. */
bool intake_read(Intake *intake);

/* For requests from other threads. */
rd_kafka_t *intake_client(const Intake *intake);
/* The member and generation that received the current assignment, serialised. */
Bytes intake_membership(const Intake *intake);
