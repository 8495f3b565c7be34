/*
 * What callers have asked of a client and not yet had answered. A request waits in a queue until a
 * transport takes it. One that wants results is also found by its batch and id.
 */
#pragma once

#include <sys/queue.h>

#include "common/kafka/producer.h"
#include "common/model/result.h"

/* Takes `result`, if there is one. `failure` is NULL unless the request failed. */
typedef void ClientReply(void *context, Result *result, const char *failure);

typedef enum RequestKind {
    REQUEST_RUN,
    REQUEST_FOLLOW,
    REQUEST_SEND,
    REQUEST_CANCEL,
    REQUEST_DECLARE,
} RequestKind;

typedef struct ClientRequest {
    RequestKind kind;
    ClientReply *reply; /* May be NULL. */
    void *context;
    Job *job;     /* Until it is sent. */
    json_t *part; /* For REQUEST_DECLARE. */
    char *batch;
    char *id;

    /* Whoever made one that sends a job may set these, before the loop runs again. */
    void (*on_sent)(void *context);
    bool patient;  /* As in ClientOptions. */
    double weight; /* These two are as in a Record. */
    int64_t max_running;

    Source only; /* For REQUEST_CANCEL, unless its topic is NULL: no later record is covered. */

    /* A transport sets these, on any thread, between taking the request and requests_sent(). */
    char *failure;
    const char *topic; /* With `position`, where Kafka has the job. */
    Position position;

    int64_t sent_ms;      /* 0 until then. */
    MaybeLong timeout_ms; /* These two are the job's. */
    size_t size;
    STAILQ_ENTRY(ClientRequest) in_queue;
    TAILQ_ENTRY(ClientRequest) in_bucket;
} ClientRequest;

typedef STAILQ_HEAD(RequestQueue, ClientRequest) RequestQueue;
typedef TAILQ_HEAD(RequestBucket, ClientRequest) RequestBucket;

enum { REQUEST_BUCKETS = 1024 };

typedef struct RequestTable {
    RequestQueue queue;
    size_t unsent; /* In the queue, or taken by the transport. */
    size_t unsent_bytes;
    RequestBucket buckets[REQUEST_BUCKETS];
    size_t waiting; /* In the buckets. */
} RequestTable;

void requests_init(RequestTable *table);
/* Frees them unanswered. The transport must first put back in the queue those that it has taken. */
void requests_clear(RequestTable *table);

/* `wanted` has the members up to `part`, and gives up its job and part. */
ClientRequest *requests_add(RequestTable *table, ClientRequest wanted, const char *batch,
                            const char *id);

/* The transport has dealt with these. Answers all but those that wait for a result. */
void requests_sent(RequestTable *table, RequestQueue *taken);

/* Answers a request that has been sent, or that follows a batch, and frees it. */
void requests_answer(RequestTable *table, ClientRequest *request, Result *result,
                     const char *failure);

/* The oldest that waits under this name, or the next `after` one. No `id` finds who follows. */
ClientRequest *requests_find(RequestTable *table, const char *batch, const char *id,
                             ClientRequest *after);

/* Takes the result, for the request that sent its job, or else for whoever follows its batch. */
void requests_deliver(RequestTable *table, Result *result);

/* Calls `visit` for each request that waits, unless its job is unsent. That may answer it. */
typedef void RequestVisit(RequestTable *table, ClientRequest *request, const void *context);
void requests_each(RequestTable *table, RequestVisit *visit, const void *context);
/* A visit whose `cause` is text. A request that follows a batch hears it and stays. */
void requests_fail(RequestTable *table, ClientRequest *request, const void *cause);
