/* The worker's end of the stream to a command server. It never blocks, and trusts no frame. */
#pragma once

#include "common/base/memory.h"
#include "worker/jail/protocol/serve.h"

typedef struct ServeLink {
    int fd;
    Buffer in, out;
    size_t parsed; /* Of `in`. */
    uint64_t sent_bytes;
} ServeLink;

void link_send(ServeLink *link, ServeType type, unsigned slot, Bytes body);
void link_send_start(ServeLink *link, unsigned slot, ServeStart start, Strings words, Pairs env);
/* Writes as much as the server will take. */
void link_flush(ServeLink *link);

/* Reads what has come. Returns false once the server has gone. */
bool link_receive(ServeLink *link);
/* Returns 1 with a frame, whose body lasts until the next call; 0 for none yet; or -EBADMSG. */
int link_next(ServeLink *link, ServeFrame *frame, Bytes *body);

void link_clear(ServeLink *link);
