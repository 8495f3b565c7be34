/*
 * Carries messages between callers on this machine and a local worker's switchboard: a connection
 * for each call, and a line for each message. records/open_jobs.h has the files.
 */
#pragma once

#include "worker/run/episode/switchboard.h"

struct event_base;

typedef struct LocalCourier LocalCourier;

/* Borrows `folder`, which may be a negative errno: no episode then opens. */
LocalCourier *local_courier_new(int folder);
void local_courier_connect(LocalCourier *courier, Switchboard *switchboard);
/* Before a job needs it. Most workers never do. */
void local_courier_listen(LocalCourier *courier, struct event_base *loop);
/* Once the job has its audit record. */
void local_courier_forget(LocalCourier *courier, const Job *job);
/* Once no job runs. Callers get what has been sent to them. */
void local_courier_free(LocalCourier *courier);
