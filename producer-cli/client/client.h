/*
 * Jobs in, results out: through a fleet, a gateway or through this machine's jail. A client lives
 * on one event loop, and any number of callers may wait on it at once. Only opening and closing
 * block.
 *
 * Requests are carried out in the order in which they are made. Each is answered once, from the
 * loop, and never before the call that made it has returned. Closing answers none.
 */
#pragma once

#include "producer-cli/client/cluster/manifest.h"
#include "producer-cli/client/transport/request.h"

typedef struct Client Client;

typedef struct ClientOptions {
    bool local;         /* It then forks, so open it before starting any thread. */
    bool one_at_a_time; /* No jails are built ahead. */
    bool patient;       /* Jobs wait for ever for a fleet that has no worker, Kafka or Redis. */
    struct event_base *loop; /* NULL: it makes one, which can also watch a regular file. */
} ClientOptions;

/* `settings` must outlive it. */
int client_open(Client **out, const Settings *settings, ClientOptions options, Error *error);
/* Stops whatever still runs locally. Jobs that a fleet has accepted go on. */
void client_close(Client *client);
DEFINE_AUTO(Client, client_close)

/* A loop like the one that a client makes, for a command that needs no client. */
struct event_base *client_loop_new(void);
struct event_base *client_loop(Client *client);
/* Where a fleet's topics ended when the client opened. It reads results from there. */
const Manifest *client_start(Client *client);
/* How many jobs run at once with `local`. Otherwise 0. */
unsigned client_slots(Client *client);
/* Whether to send more now. Jobs that are sent regardless wait in memory. */
bool client_has_room(Client *client);

/*
 * Takes a job that job_prepare() has passed, and answers with its result. With `local`, send no
 * second job of the same batch and id until then. The request is valid until it is answered.
 */
ClientRequest *client_run(Client *client, Job *job, ClientReply *reply, void *context);
/* The same, but answers with no result, as soon as the job has been handed over. */
ClientRequest *client_send(Client *client, Job *job, ClientReply *reply, void *context);
/* Answers with each result of the batch that no client_run() waits for, until it is dropped. */
ClientRequest *client_follow(Client *client, const char *batch, ClientReply *reply, void *context);
/* Ends the answers to a request. Its job goes on. From inside a reply, drop only a client_run(). */
void client_drop(Client *client, ClientRequest *request);

/* Cancels what has been sent of a job, or with no `id` of its batch. Their results still come. */
void client_cancel(Client *client, const char *batch, const char *id, ClientReply *reply,
                   void *context);
/* Cancels the job of a client_run(), and no repeat of it that a fleet gets later. */
void client_withdraw(Client *client, const ClientRequest *request);
/* Records a part of a batch, once the jobs that were sent before this call are safe. */
void client_declare(Client *client, const ManifestPart *part, ClientReply *reply, void *context);

/* Runs the loop until something has happened, or for a tenth of a second. */
void client_turn(Client *client);
/* Runs the loop until every request has been handed over. False if that takes too long. */
bool client_flush(Client *client);

/*
 * For a command that has one job: prepares it, takes it, and runs the loop until its result comes.
 * After interrupt_catch(), Ctrl-C cancels the job.
 */
int client_run_and_wait(Client *client, Job *job, Result **out, Error *error);
/* The same, but after `timeout_ms` it returns -ETIMEDOUT, and leaves the job be. */
int client_run_within(Client *client, Job *job, int timeout_ms, Result **out, Error *error);
