/* The messages between a local client and its worker. Both are one program, so none has a version.
 */
#pragma once

#include "common/base/memory.h"

typedef enum LocalKind {
    LOCAL_JOB,     /* To the worker: a job's Avro. */
    LOCAL_CANCEL,  /* To the worker: the Avro of a job with only a batch, and perhaps an id. */
    LOCAL_READY,   /* From the worker, first: its number of slots, as an unsigned. */
    LOCAL_RESULT,  /* From the worker: a result's Avro. */
    LOCAL_FAILURE, /* From the worker, last: why it cannot go on. */
} LocalKind;

/* Comes before each message. */
typedef struct LocalHeader {
    uint32_t kind;
    uint32_t size;
} LocalHeader;

/* Blocks until the whole message is written. */
int local_message_send(int socket, LocalKind kind, Bytes body);

/* Whether `input` begins with a whole message. */
bool local_message_peek(const Buffer *input, LocalHeader *header, Bytes *body);
void local_message_drop(Buffer *input, LocalHeader header);
