#include "producer-cli/client/client.h"

#include <event2/event.h>

#include "common/base/clock.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/transport/fleet.h"
#include "producer-cli/client/transport/local.h"
#include "producer-cli/client/transport/remote.h"

enum { TURN_MS = 100, FLUSH_WAIT_MS = 2 * KAFKA_TIMEOUT_MS, CANCEL_WAIT_MS = 2000 };

struct Client {
    Transport transport;
    bool owns_loop;
    struct event *queued;
};

static void on_queued(UNUSED int fd, UNUSED short events, void *context) {
    Transport *transport = context;
    transport->send(transport->own);
}

/* epoll refuses regular files, and a command's stdin may be one. */
struct event_base *client_loop_new(void) {
    struct event_config *config = event_config_new();
    event_config_require_features(config, EV_FEATURE_FDS);
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

int client_open(Client **out, const Settings *settings, ClientOptions options, Error *error) {
    AUTO(client_close) Client *client = xcalloc(1, sizeof *client);
    Transport *transport = &client->transport;
    transport->settings = settings;
    transport->loop = options.loop ? options.loop : client_loop_new();
    client->owns_loop = !options.loop;
    client->queued = event_new(transport->loop, -1, 0, on_queued, transport);
    requests_init(&transport->requests);
    int r = options.local   ? local_transport_open(transport, options.one_at_a_time, error)
            : settings->url ? remote_transport_open(transport, error)
                            : fleet_transport_open(transport, options.patient, error);
    if (r == 0)
        *out = TAKE(client);
    return r;
}

void client_close(Client *client) {
    Transport *transport = &client->transport;
    if (transport->own)
        transport->close(transport->own);
    requests_clear(&transport->requests);
    manifest_clear(&transport->start);
    event_free(client->queued);
    if (client->owns_loop)
        event_base_free(transport->loop);
    free(client);
}

struct event_base *client_loop(Client *client) {
    return client->transport.loop;
}

const Manifest *client_start(Client *client) {
    return &client->transport.start;
}

unsigned client_slots(Client *client) {
    return client->transport.slots;
}

bool client_has_room(Client *client) {
    return client->transport.has_room(client->transport.own);
}

static ClientRequest *add(Client *client, ClientRequest wanted, const char *batch, const char *id) {
    event_active(client->queued, 0, 0);
    return requests_add(&client->transport.requests, wanted, batch, id);
}

ClientRequest *client_run(Client *client, Job *job, ClientReply *reply, void *context) {
    return add(client, (ClientRequest){REQUEST_RUN, reply, context, job}, job->batch, job->id);
}

ClientRequest *client_send(Client *client, Job *job, ClientReply *reply, void *context) {
    return add(client, (ClientRequest){REQUEST_SEND, reply, context, job}, job->batch, job->id);
}

ClientRequest *client_follow(Client *client, const char *batch, ClientReply *reply, void *context) {
    return add(client, (ClientRequest){REQUEST_FOLLOW, reply, context}, batch, NULL);
}

void client_drop(Client *client, ClientRequest *request) {
    request->reply = NULL;
    /* One that runs a job stays, so that its result is not taken for another's. */
    if (request->kind == REQUEST_FOLLOW)
        requests_answer(&client->transport.requests, request, NULL, NULL);
}

void client_cancel(Client *client, const char *batch, const char *id, ClientReply *reply,
                   void *context) {
    add(client, (ClientRequest){REQUEST_CANCEL, reply, context}, batch, id);
}

void client_withdraw(Client *client, const ClientRequest *request) {
    ClientRequest wanted = {REQUEST_CANCEL};
    if (request->sent_ms)
        wanted.only =
            (Source){request->topic, request->position.partition, request->position.offset};
    add(client, wanted, request->batch, request->id);
}

void client_declare(Client *client, const ManifestPart *part, ClientReply *reply, void *context) {
    ClientRequest wanted = {REQUEST_DECLARE, reply, context, .part = manifest_part_to_json(part)};
    add(client, wanted, part->batch, part->first_id);
}

static void on_turn_over(UNUSED int fd, UNUSED short events, UNUSED void *context) {
}

void client_turn(Client *client) {
    struct timeval longest = timeval_of_ms(TURN_MS);
    struct event *timer = evtimer_new(client_loop(client), on_turn_over, NULL);
    evtimer_add(timer, &longest);
    event_base_loop(client_loop(client), EVLOOP_ONCE);
    event_free(timer);
}

bool client_flush(Client *client) {
    const RequestTable *requests = &client->transport.requests;
    for (int64_t end_ms = clock_steady_ms() + FLUSH_WAIT_MS;
         requests->unsent && clock_steady_ms() < end_ms;)
        client_turn(client);
    return !requests->unsent;
}

typedef struct Awaited {
    bool answered;
    Result *result;
    Error *error;
} Awaited;

static void keep_answer(void *context, Result *result, const char *failure) {
    Awaited *awaited = context;
    *awaited = (Awaited){true, result, awaited->error};
    if (failure)
        error_set(awaited->error, 0, "%s", failure);
}

static void cancel_and_wait(Client *client, ClientRequest *request, const Awaited *job) {
    Error cause = {0};
    Awaited cancellation = {.error = &cause};
    ClientRequest *cancel = add(client, (ClientRequest){REQUEST_CANCEL, keep_answer, &cancellation},
                                request->batch, request->id);
    if (!client_flush(client) && !cancellation.answered) {
        client_drop(client, cancel);
        error_set(&cause, 0, "Kafka does not answer");
    }
    for (int64_t end_ms = clock_steady_ms() + CANCEL_WAIT_MS;
         !cause.text[0] && !job->answered && clock_steady_ms() < end_ms;)
        client_turn(client);
    if (job->answered)
        return;
    client_drop(client, request);
    if (cause.text[0])
        error_set(job->error, 0, "the job could not be cancelled: %s", cause.text);
    else
        error_set(job->error, 0, "the job is cancelled; no worker has confirmed it yet");
}

int client_run_within(Client *client, Job *job, int timeout_ms, Result **out, Error *error) {
    int r = job_prepare(job, client->transport.settings, error);
    if (r < 0) {
        job_free(job);
        return r;
    }
    Awaited awaited = {.error = error};
    ClientRequest *request = client_run(client, job, keep_answer, &awaited);
    for (int64_t start_ms = clock_steady_ms(); !awaited.answered && !interrupt_signal();) {
        if (timeout_ms >= 0 && clock_steady_ms() - start_ms > timeout_ms) {
            client_drop(client, request);
            return error_set(error, -ETIMEDOUT, "the job got no result in time");
        }
        client_turn(client);
    }
    if (awaited.answered)
        client_flush(client); /* A job that the client gave up on is being cancelled. */
    else
        cancel_and_wait(client, request, &awaited);
    *out = awaited.result;
    return awaited.result ? 0 : -EIO;
}

int client_run_and_wait(Client *client, Job *job, Result **out, Error *error) {
    return client_run_within(client, job, -1, out, error);
}
