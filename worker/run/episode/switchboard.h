/*
 * Where messages meet the jobs that are open to them: episodes, and jobs that stream. What carries
 * the messages is behind ports. docs/episodes.md has their form. Safe from any thread.
 */
#pragma once

#include "common/model/call.h"
#include "worker/delivery/admission.h"

typedef struct Switchboard Switchboard;
typedef struct Mailbox Mailbox;

/* These may block, and are called from many threads at once. */
typedef struct SwitchboardPorts {
    void *context;
    /* Makes the address known to callers. -EEXIST if another job has it. */
    int (*open)(void *context, const Job *job, const char *address, Error *error);
    /* Keeps a line of the journal where it outlives this process. 1 if it is the only one there. */
    int (*record)(void *context, const Job *job, const char *line, Error *error);
    /* A message may be lost. The caller then asks again. */
    void (*send)(void *context, const char *reply_to, Bytes message);
    /* `farewell` is the reply to whoever calls later. */
    void (*close)(void *context, const Job *job, const char *address, const char *farewell);
} SwitchboardPorts;

Switchboard *switchboard_new(void);
void switchboard_free(Switchboard *switchboard);
/* Before any job runs. Without ports, no mailbox opens. */
void switchboard_connect(Switchboard *switchboard, SwitchboardPorts ports);
/* Takes a caller's message. Unless `reply_to` is NULL, it goes before the message's own. */
void switchboard_post(Switchboard *switchboard, Bytes text, const char *reply_to);
/* What the episodes that are in the middle of a call take together. */
Resources switchboard_busy(Switchboard *switchboard);

/* The rest belongs to the job's thread. `job` must outlive the mailbox. */
int mailbox_open(Switchboard *switchboard, const Job *job, Mailbox **out, Error *error);
/* Takes `farewell`, and answers with it what is unread, and whatever comes later. */
void mailbox_close(Mailbox *mailbox, json_t *farewell);
/* Readable when there are messages. */
int mailbox_fd(const Mailbox *mailbox);
/* An array of the messages that have come. */
json_t *mailbox_take(Mailbox *mailbox);

void mailbox_reply(Mailbox *mailbox, const json_t *request, json_t *reply);
void mailbox_send_output(Mailbox *mailbox, const json_t *request, int stream, Bytes bytes);
/* A TrickleSink for all who follow the job, and who will. */
void mailbox_broadcast(void *context, int stream, Bytes bytes);
int mailbox_record(Mailbox *mailbox, const char *line, Error *error);
void mailbox_set_busy(Mailbox *mailbox, Resources busy);

const char *message_text(const json_t *message, const char *name);
/* The `kind` of a message's call. Never NULL. */
const char *message_kind(const json_t *message);
