/*
 * Jobs in, results out: through this machine's jail, or through a fleet. Every job that is sent
 * gets one result, in any order, and an audit record. For one thread at a time.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/memory.h"

typedef struct Batch Batch;
typedef struct Job Job;
typedef struct Result Result;
typedef struct Settings Settings;
typedef struct Session Session;

/*
 * `jobs_at_once` is the most that the caller will have waiting; for 1, no jails are built ahead.
 * A local session forks, so open it before starting any thread.
 */
int session_open(Session **out, const Settings *settings, bool local, size_t jobs_at_once,
                 Error *error);
/* Stops whatever still runs locally. Jobs that a fleet has accepted go on. */
void session_close(Session *session);
DEFINE_AUTO(Session, session_close)

/* Whether to send more now. When false, receive first. */
bool session_has_room(Session *session);

/*
 * Moves inputs to the blob store until the job fits its topic. Sending does this too. It changes
 * the job's hash, so call it before comparing a job with an earlier result.
 */
int session_fit(Session *session, Job *job, Error *error);

/* Takes the job, even on failure. Its `id` and `batch` must be set. */
int session_send(Session *session, Job *job, Error *error);

/* Returns 1 and a result that the caller frees, or 0 when none came in time. */
int session_receive(Session *session, int timeout_ms, Result **out, Error *error);

/*
 * The same for one job's result, dropping any other. It fails once a fleet has long been without
 * a worker, Kafka or Redis, and cancels the job if it can.
 */
int session_await(Session *session, const Job *job, int timeout_ms, Result **out, Error *error);

/* Asks that a job be cancelled, or with no `id` its batch. Their results still arrive. */
int session_cancel(Session *session, const char *batch, const char *id, Error *error);

/* Before a batch's first job. Returns 1 if a batch of that name may have been sent before. */
int session_begin_batch(Session *session, const Batch *batch, Error *error);
/* After its last job. Once this returns, a fleet has them all. */
int session_end_batch(Session *session, const Batch *batch, Error *error);

/* Names the job if it has no name, validates it, and moves its large inputs to the blob store. */
int session_prepare(const Settings *settings, Job *job, Error *error);

/*
 * Prepares one job, sends it and waits for its result. Takes the job. After interrupt_catch(),
 * Ctrl-C cancels it.
 */
int session_run(Session *session, Job *job, Result **out, Error *error);
