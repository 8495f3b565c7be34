#include "worker/run/episode/switchboard.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    UNREAD_MAX = 256,
    FOLLOWERS_MAX = 32,
    FOLLOWER_SILENCE_MS = 15000, /* A caller repeats its message each second. */
    BACKLOG_MAX_BYTES = 4 << 20,
    BACKLOG_ENTRY_BYTES = 256, /* What one costs beside its text. */
    KEY_MAX_BYTES = 128,
};

struct Mailbox {
    Switchboard *switchboard;
    const Job *job;
    Arena arena;
    const char *address;
    int fd;
    TAILQ_ENTRY(Mailbox) link;
    json_t *unread;
    Resources busy;

    pthread_mutex_t following; /* Guards the rest, and keeps each follower's chunks in order. */
    json_t *followers;         /* From a key to its message. */
    json_t *backlog;           /* Chunks, without keys. */
    size_t backlog_bytes;
};

struct Switchboard {
    SwitchboardPorts ports;
    pthread_mutex_t lock; /* Guards the list, and each mailbox's `unread` and `busy`. */
    TAILQ_HEAD(, Mailbox) mailboxes;
    Resources busy;
};

const char *message_text(const json_t *message, const char *name) {
    return json_string_value(json_object_get(message, name));
}

const char *message_kind(const json_t *message) {
    return message_text(json_object_get(message, "call"), "kind") ?: "exec";
}

Switchboard *switchboard_new(void) {
    Switchboard *switchboard = xcalloc(1, sizeof *switchboard);
    pthread_mutex_init(&switchboard->lock, NULL);
    TAILQ_INIT(&switchboard->mailboxes);
    return switchboard;
}

void switchboard_free(Switchboard *switchboard) {
    free(switchboard);
}

void switchboard_connect(Switchboard *switchboard, SwitchboardPorts ports) {
    switchboard->ports = ports;
}

Resources switchboard_busy(Switchboard *switchboard) {
    pthread_mutex_lock(&switchboard->lock);
    Resources busy = switchboard->busy;
    pthread_mutex_unlock(&switchboard->lock);
    return busy;
}

void mailbox_set_busy(Mailbox *mailbox, Resources busy) {
    Switchboard *switchboard = mailbox->switchboard;
    pthread_mutex_lock(&switchboard->lock);
    switchboard->busy.slots += busy.slots - mailbox->busy.slots;
    switchboard->busy.millicpus += busy.millicpus - mailbox->busy.millicpus;
    mailbox->busy = busy;
    pthread_mutex_unlock(&switchboard->lock);
}

static void answer(const Switchboard *switchboard, const json_t *request, const char *name,
                   json_t *value) {
    json_auto_t *message = json_pack("{ss sO}", "key", message_text(request, "key"), name, value);
    AUTO(free) char *text = json_dumps(message, JSON_COMPACT);
    switchboard->ports.send(switchboard->ports.context, message_text(request, "reply_to"),
                            bytes_of(text));
}

void mailbox_reply(Mailbox *mailbox, const json_t *request, json_t *reply) {
    answer(mailbox->switchboard, request, "reply", reply);
}

static json_t *chunk_of(int stream, Bytes bytes) {
    AUTO(buffer_clear) Buffer text = {0};
    base64_append(&text, bytes);
    return json_pack("[ss]", stream ? "stderr" : "stdout", buffer_bytes(&text).data);
}

static void send_chunk(const Mailbox *mailbox, const json_t *request, const json_t *chunk) {
    answer(mailbox->switchboard, request, json_string_value(json_array_get(chunk, 0)),
           json_array_get(chunk, 1));
}

void mailbox_send_output(Mailbox *mailbox, const json_t *request, int stream, Bytes bytes) {
    json_auto_t *chunk = chunk_of(stream, bytes);
    send_chunk(mailbox, request, chunk);
}

static size_t chunk_bytes(const json_t *chunk) {
    return json_string_length(json_array_get(chunk, 1)) + BACKLOG_ENTRY_BYTES;
}

void mailbox_broadcast(void *context, int stream, Bytes bytes) {
    Mailbox *mailbox = context;
    json_t *chunk = chunk_of(stream, bytes);
    pthread_mutex_lock(&mailbox->following);
    const char *key;
    json_t *request;
    void *next;
    json_object_foreach_safe(mailbox->followers, next, key, request) {
        if (clock_steady_ms() - json_integer_value(json_object_get(request, "heard_ms")) >
            FOLLOWER_SILENCE_MS)
            json_object_del(mailbox->followers, key);
        else
            send_chunk(mailbox, request, chunk);
    }
    mailbox->backlog_bytes += chunk_bytes(chunk);
    json_array_append_new(mailbox->backlog, chunk);
    while (mailbox->backlog_bytes > BACKLOG_MAX_BYTES) {
        mailbox->backlog_bytes -= chunk_bytes(json_array_get(mailbox->backlog, 0));
        json_array_remove(mailbox->backlog, 0);
    }
    pthread_mutex_unlock(&mailbox->following);
}

/* Returns a refusal, or NULL. */
static json_t *follow(Mailbox *mailbox, json_t *request) {
    if (!mailbox->job->stream)
        return call_reply_new(STATUS_REJECTED, "not_streaming",
                              "%s was not started with stream, so it cannot be followed.",
                              mailbox->address);
    const char *key = message_text(request, "key");
    bool is_new = !json_object_get(mailbox->followers, key);
    if (is_new && json_object_size(mailbox->followers) >= FOLLOWERS_MAX)
        return call_reply_new(STATUS_REJECTED, "too_many_followers",
                              "%d callers follow %s already.", FOLLOWERS_MAX, mailbox->address);
    for (size_t i = 0; is_new && i < json_array_size(mailbox->backlog); i++)
        send_chunk(mailbox, request, json_array_get(mailbox->backlog, i));
    json_object_set_new(request, "heard_ms", json_integer(clock_steady_ms()));
    json_object_set(mailbox->followers, key, request);
    return NULL;
}

static Mailbox *find(const Switchboard *switchboard, const char *address) {
    Mailbox *mailbox;
    TAILQ_FOREACH (mailbox, &switchboard->mailboxes, link)
        if (text_equal(mailbox->address, address))
            break;
    return mailbox;
}

/* A message that names a tenant or a batch is only for a job that has the same. */
static bool is_for(const json_t *request, const Job *job) {
    const char *tenant = message_text(request, "tenant"), *batch = message_text(request, "batch");
    return (!tenant || text_equal(tenant, job->tenant)) &&
           (!batch || text_equal(batch, job->batch));
}

void switchboard_post(Switchboard *switchboard, Bytes text, const char *reply_to) {
    json_auto_t *request = text.size <= CALL_MESSAGE_MAX_BYTES && text_has_few_json_parts(text)
                               ? json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL)
                               : NULL;
    if (reply_to && json_is_object(request))
        json_object_set_new(request, "reply_to", json_string(reply_to));
    const char *address = message_text(request, "to"), *key = message_text(request, "key");
    if (!address || !key || strlen(key) > KEY_MAX_BYTES || !message_text(request, "reply_to"))
        return;

    json_auto_t *refusal = NULL;
    pthread_mutex_lock(&switchboard->lock);
    Mailbox *mailbox = find(switchboard, address);
    bool is_tail = text_equal(message_kind(request), "tail");
    if (!mailbox || !is_for(request, mailbox->job) || (!is_tail && !mailbox->job->episode)) {
        refusal = call_reply_unknown(address);
        is_tail = false;
    } else if (is_tail) {
        pthread_mutex_lock(&mailbox->following);
    } else if (json_array_size(mailbox->unread) < UNREAD_MAX) {
        json_array_append_new(mailbox->unread, TAKE(request));
        eventfd_write(mailbox->fd, 1);
    }
    pthread_mutex_unlock(&switchboard->lock);
    if (is_tail) {
        refusal = follow(mailbox, request);
        if (!refusal)
            json_decref(TAKE(request));
        pthread_mutex_unlock(&mailbox->following);
    }
    if (refusal)
        answer(switchboard, request, "reply", refusal);
}

static void mailbox_free(Mailbox *mailbox) {
    fd_close(&mailbox->fd);
    json_decref(mailbox->unread);
    json_decref(mailbox->followers);
    json_decref(mailbox->backlog);
    arena_clear(&mailbox->arena);
    free(mailbox);
}

static void delist(Mailbox *mailbox) {
    Switchboard *switchboard = mailbox->switchboard;
    pthread_mutex_lock(&switchboard->lock);
    TAILQ_REMOVE(&switchboard->mailboxes, mailbox, link);
    pthread_mutex_unlock(&switchboard->lock);
    pthread_mutex_lock(&mailbox->following); /* A new follower may still be catching up. */
    pthread_mutex_unlock(&mailbox->following);
}

int mailbox_open(Switchboard *switchboard, const Job *job, Mailbox **out, Error *error) {
    const SwitchboardPorts *ports = &switchboard->ports;
    if (!ports->open)
        return error_set(error, -ENOTSUP, "nothing here carries calls to a job");
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return error_errno(error, "cannot make an eventfd");
    Mailbox *mailbox = xcalloc(1, sizeof *mailbox);
    *mailbox = (Mailbox){switchboard,
                         job,
                         .fd = fd,
                         .unread = json_array(),
                         .followers = json_object(),
                         .backlog = json_array()};
    mailbox->address = job_address(job, &mailbox->arena);
    pthread_mutex_init(&mailbox->following, NULL);

    pthread_mutex_lock(&switchboard->lock);
    bool is_taken = find(switchboard, mailbox->address);
    TAILQ_INSERT_TAIL(&switchboard->mailboxes, mailbox, link);
    pthread_mutex_unlock(&switchboard->lock);
    int r = is_taken ? -EEXIST : ports->open(ports->context, job, mailbox->address, error);
    if (r == 0) {
        *out = mailbox;
        return 0;
    }
    delist(mailbox);
    mailbox_free(mailbox);
    return r;
}

void mailbox_close(Mailbox *mailbox, json_t *farewell) {
    const SwitchboardPorts *ports = &mailbox->switchboard->ports;
    AUTO(free) char *text = json_dumps(farewell, JSON_COMPACT);
    ports->close(ports->context, mailbox->job, mailbox->address, text);
    delist(mailbox);
    mailbox_set_busy(mailbox, (Resources){0});
    for (size_t i = 0; i < json_array_size(mailbox->unread); i++)
        mailbox_reply(mailbox, json_array_get(mailbox->unread, i), farewell);
    json_auto_t *ended = call_reply_new(STATUS_OK, "ended", "%s has ended.", mailbox->address);
    const char *key;
    json_t *request;
    json_object_foreach (mailbox->followers, key, request)
        mailbox_reply(mailbox, request, ended);
    json_decref(farewell);
    mailbox_free(mailbox);
}

int mailbox_fd(const Mailbox *mailbox) {
    return mailbox->fd;
}

json_t *mailbox_take(Mailbox *mailbox) {
    eventfd_read(mailbox->fd, &(eventfd_t){0});
    pthread_mutex_lock(&mailbox->switchboard->lock);
    json_t *messages = mailbox->unread;
    mailbox->unread = json_array();
    pthread_mutex_unlock(&mailbox->switchboard->lock);
    return messages;
}

int mailbox_record(Mailbox *mailbox, const char *line, Error *error) {
    const SwitchboardPorts *ports = &mailbox->switchboard->ports;
    return ports->record(ports->context, mailbox->job, line, error);
}
