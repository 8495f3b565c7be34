#include "producer-cli/client/transport/remote.h"

#include <string.h>
#include <sys/mman.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/pool.h"
#include "producer-cli/client/remote/call.h"

enum {
    FLOW_MAX_JOBS = 1024,
    FLOW_MAX_BYTES = 4 * MIB,
    OPEN_MAX_JOBS = 3 * FLOW_MAX_JOBS,
    PATIENCE_MS = 30000, /* For a gateway that has answered before. */
    PAUSE_US = 200000,
    FRUITLESS_MAX = 3, /* Answers in a row that break before a result. */
};

typedef struct RemoteTransport {
    Transport *transport;
    Pool *pool;
    RequestQueue taken; /* Empty, unless a round of sending has them. */
    TAILQ_HEAD(, JobFlow) flows;
    size_t open_jobs;
} RemoteTransport;

/* During a round it belongs to a thread. */
typedef struct JobFlow {
    RemoteTransport *remote;
    const char *path;
    json_t *jobs; /* Those without a result: from a name to [BATCH, ID, AVRO]. */
    FILE *answer;
    ContainerReader *reader;
    int fruitless;
    Result *result; /* What the round found, unless it failed. */
    Error failure;
    TAILQ_ENTRY(JobFlow) link;
} JobFlow;

static void flow_hang_up(JobFlow *flow) {
    if (flow->reader)
        container_reader_free(TAKE(flow->reader));
    if (flow->answer)
        fclose(TAKE(flow->answer));
}

static void flow_free(JobFlow *flow) {
    TAILQ_REMOVE(&flow->remote->flows, flow, link);
    flow_hang_up(flow);
    json_decref(flow->jobs);
    if (flow->result)
        result_free(flow->result);
    free(flow);
}

static bool is_closing(void *pool) {
    return pool_is_closing(pool);
}

static int open_patiently(const RemoteTransport *remote, RemoteCall call, FILE **out,
                          Error *error) {
    call.is_dropped = is_closing;
    call.context = remote->pool;
    int r;
    for (int64_t end_ms = clock_steady_ms() + PATIENCE_MS;
         (r = remote_open(remote->transport->settings, call, out, error)) == -EAGAIN &&
         clock_steady_ms() < end_ms && !pool_is_closing(remote->pool);)
        usleep(PAUSE_US);
    return r;
}

/* The gateway answers once it has every job. */
static void flow_send(void *context) {
    JobFlow *flow = context;
    AUTO(close) int fd = memfd_create("jobs", MFD_CLOEXEC);
    AUTO(buffer_clear) Buffer records = {0};
    const char *name;
    const json_t *job;
    json_object_foreach (flow->jobs, name, job)
        buffer_append(&records, json_string_value(json_array_get(job, 2)),
                      json_string_length(json_array_get(job, 2)));
    ContainerWriter writer;
    Error error;
    if (container_start(&writer, fd, schema_of_job(), &error) < 0 ||
        container_write(&writer, buffer_bytes(&records), json_object_size(flow->jobs), &error) <
            0 ||
        open_patiently(flow->remote, (RemoteCall){"POST", flow->path, .file = &fd}, &flow->answer,
                       &error) < 0)
        flow->failure = error;
}

static void flow_read(void *context) {
    JobFlow *flow = context;
    Bytes record;
    Error error;
    while (!flow->failure.text[0]) {
        if ((flow->reader || container_reader_new(flow->answer, &flow->reader, &error) == 0) &&
            container_reader_next(flow->reader, &record, &error) > 0) {
            flow->fruitless = 0;
            if (result_decode(container_reader_schema(flow->reader), record, &flow->result,
                              &error) < 0)
                flow->failure = error;
            return;
        }
        flow_hang_up(flow);
        if (++flow->fruitless == FRUITLESS_MAX || pool_is_closing(flow->remote->pool))
            error_set(
                &flow->failure, 0,
                "the gateway gave up on the job; 'mayfly status' shows whether it has workers");
        else
            flow_send(flow);
    }
}

static void flow_fail(JobFlow *flow) {
    RequestTable *requests = &flow->remote->transport->requests;
    const char *name;
    const json_t *job;
    json_object_foreach (flow->jobs, name, job) {
        const char *batch = json_string_value(json_array_get(job, 0));
        ClientRequest *request =
            requests_find(requests, batch, json_string_value(json_array_get(job, 1)), NULL);
        if (!request || !request->sent_ms)
            request = requests_find(requests, batch, NULL, NULL);
        if (request)
            requests_fail(requests, request, flow->failure.text);
    }
    flow->remote->open_jobs -= json_object_size(flow->jobs);
}

static void on_read(void *context) {
    JobFlow *flow = context;
    RemoteTransport *remote = flow->remote;
    if (flow->result) {
        AUTO(free) char *name = job_name(flow->result->batch ?: "", flow->result->id ?: "");
        remote->open_jobs -= json_object_del(flow->jobs, name) == 0;
        requests_deliver(&remote->transport->requests, TAKE(flow->result));
    }
    if (flow->failure.text[0])
        flow_fail(flow);
    if (flow->failure.text[0] || !json_object_size(flow->jobs))
        flow_free(flow);
    else
        pool_submit(remote->pool, flow_read, on_read, flow);
}

static void advance(void *own);

static void on_other_sent(void *own) {
    RemoteTransport *remote = own;
    RequestQueue taken = STAILQ_HEAD_INITIALIZER(taken);
    STAILQ_CONCAT(&taken, &remote->taken);
    requests_sent(&remote->transport->requests, &taken);
    advance(remote);
}

static void on_flow_sent(void *context) {
    JobFlow *flow = context;
    RemoteTransport *remote = flow->remote;
    ClientRequest *request;
    STAILQ_FOREACH(request, &remote->taken, in_queue)
    request->failure = flow->failure.text[0] ? xstrdup(flow->failure.text) : NULL;
    if (flow->failure.text[0] || strstr(flow->path, "wait=false")) {
        flow_free(flow);
    } else {
        remote->open_jobs += json_object_size(flow->jobs);
        pool_submit(remote->pool, flow_read, on_read, flow);
    }
    on_other_sent(remote);
}

static void send_other(void *own) {
    const RemoteTransport *remote = own;
    ClientRequest *request = STAILQ_FIRST(&remote->taken);
    AUTO(arena_clear) Arena arena = {0};
    json_auto_t *part = json_pack("{ss? sO? sO?}", "first_id", request->id, "count",
                                  json_object_get(request->part, "count"), "sent",
                                  json_object_get(request->part, "sent"));
    RemoteCall call = {"DELETE", remote_cancel_path(&arena, request->batch, request->id)};
    if (request->kind == REQUEST_DECLARE)
        call = (RemoteCall){
            "POST",
            arena_printf(&arena, "/v1/batches/%s/parts", remote_escape(&arena, request->batch)),
            part};
    AUTO(fclose) FILE *answer = NULL;
    Error error;
    if (open_patiently(remote, call, &answer, &error) < 0)
        request->failure = xstrdup(error.text);
}

/* As through Kafka, a job that was only sent goes on after its sender has gone. */
static const char *path_for(RequestTable *requests, const ClientRequest *request) {
    if (request->kind == REQUEST_RUN)
        return "/v1/stream?format=avro";
    return requests_find(requests, request->batch, NULL, NULL) ? "/v1/stream?format=avro&keep=true"
                                                               : "/v1/stream?wait=false";
}

static void take_first(RemoteTransport *remote) {
    RequestQueue *queue = &remote->transport->requests.queue;
    ClientRequest *request = STAILQ_FIRST(queue);
    STAILQ_REMOVE_HEAD(queue, in_queue);
    STAILQ_INSERT_TAIL(&remote->taken, request, in_queue);
}

static void advance(void *own) {
    RemoteTransport *remote = own;
    RequestTable *requests = &remote->transport->requests;
    ClientRequest *request = STAILQ_FIRST(&requests->queue);
    if (!request || !STAILQ_EMPTY(&remote->taken))
        return;
    if (!request->job) {
        take_first(remote);
        pool_submit(remote->pool, send_other, on_other_sent, remote);
        return;
    }
    JobFlow *flow = xcalloc(1, sizeof *flow);
    *flow = (JobFlow){remote, path_for(requests, request), json_object()};
    TAILQ_INSERT_TAIL(&remote->flows, flow, link);
    for (size_t bytes = 0; (request = STAILQ_FIRST(&requests->queue)) && request->job &&
                           bytes < FLOW_MAX_BYTES &&
                           json_object_size(flow->jobs) < FLOW_MAX_JOBS;) {
        AUTO(free) char *name = job_name(request->batch, request->id);
        if (json_object_get(flow->jobs, name) ||
            strcmp(path_for(requests, request), flow->path) != 0)
            break;
        AUTO(buffer_clear) Buffer avro = {0};
        job_encode(request->job, &avro);
        bytes += avro.size;
        json_object_set_new(flow->jobs, name,
                            json_pack("[sso]", request->batch, request->id,
                                      json_stringn_nocheck(avro.data, avro.size)));
        take_first(remote);
    }
    pool_submit(remote->pool, flow_send, on_flow_sent, flow);
}

static bool remote_has_room(void *own) {
    const RemoteTransport *remote = own;
    const RequestTable *requests = &remote->transport->requests;
    return remote->open_jobs <= OPEN_MAX_JOBS && requests->unsent < FLOW_MAX_JOBS &&
           requests->unsent_bytes < FLOW_MAX_BYTES;
}

static void remote_close(void *own) {
    RemoteTransport *remote = own;
    pool_free(remote->pool);
    for (JobFlow *flow = TAILQ_FIRST(&remote->flows), *next; flow; flow = next) {
        next = TAILQ_NEXT(flow, link);
        flow_free(flow);
    }
    STAILQ_CONCAT(&remote->transport->requests.queue, &remote->taken);
    free(remote);
}

int remote_transport_open(Transport *transport, Error *error) {
    int r = remote_json(transport->settings, (RemoteCall){"GET", "/healthz"}, NULL, error);
    if (r < 0)
        return r;
    RemoteTransport *remote = xcalloc(1, sizeof *remote);
    remote->transport = transport;
    remote->pool = pool_new(transport->loop, (PoolOptions){"client", SIZE_MAX});
    STAILQ_INIT(&remote->taken);
    TAILQ_INIT(&remote->flows);
    transport->own = remote;
    transport->send = advance;
    transport->has_room = remote_has_room;
    transport->close = remote_close;
    return 0;
}
