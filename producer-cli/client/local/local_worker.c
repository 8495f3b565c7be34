#include "producer-cli/client/local/local_worker.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <sys/param.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/local/local_courier.h"
#include "producer-cli/client/local/local_message.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/client/records/open_jobs.h"
#include "worker/run/attempts.h"

enum {
    READ_BYTES = 256 * 1024,
    /* With jobs still waiting, results leave this far apart. Together they cost less. */
    PACE_MS = 50,
    SPARE_JOBS = 64, /* The runner looks at each of its jobs in every step, so it gets few. */
};

typedef struct LocalJob {
    Attempts attempts; /* First, so that a RunnerJob can be cast back. */
    Result *unrun;     /* Its result, if no run made it. */
} LocalJob;

typedef struct LocalWorker {
    int socket;
    LocalAudit audit;
    LocalCourier *courier;
    Runner runner;
    AttemptSite site;
    TAILQ_HEAD(, RunnerJob) backlogs[LANE_COUNT]; /* What the runner does not have yet. */
    struct event_base *base;
    struct event *readable;
    struct event *writable;
    struct event *step;
    int64_t published_ms;
    Buffer input;
    struct evbuffer *output;
    bool stopping;
} LocalWorker;

/* Never blocks: a command that is slow to read must not hold up the jobs' limits. */
static void on_writable(UNUSED int fd, UNUSED short events, void *context) {
    LocalWorker *worker = context;
    if (evbuffer_write(worker->output, worker->socket) < 0 && errno != EAGAIN)
        evbuffer_drain(worker->output, evbuffer_get_length(worker->output));
    if (evbuffer_get_length(worker->output))
        event_add(worker->writable, NULL);
}

static void reply(LocalWorker *worker, LocalKind kind, Bytes body) {
    evbuffer_add(worker->output, &(LocalHeader){kind, (uint32_t)body.size}, sizeof(LocalHeader));
    evbuffer_add(worker->output, body.data, body.size);
    event_active(worker->writable, EV_WRITE, 0);
}

static void wake(LocalWorker *worker) {
    event_active(worker->step, 0, 0);
}

static void observe_attempt(void *context, UNUSED Attempts *attempts, UNUSED AttemptEvent event) {
    wake(context);
}

static void conclude(void *context, RunnerJob *job, Conclusion conclusion) {
    if (conclusion != CONCLUSION_RUN)
        ((LocalJob *)job)->unrun = attempts_explain(attempts_of(job), conclusion);
    runner_concluded(&((LocalWorker *)context)->runner, job, 0);
}

static void forget(UNUSED void *context, RunnerJob *job) {
    attempts_clear(attempts_of(job));
    free(job);
}

static void publish(LocalWorker *worker, LocalJob *job) {
    Attempts *attempts = &job->attempts;
    AUTO(audit_free) Audit *own = job->unrun ? audit_new(TAKE(attempts->job), job->unrun) : NULL;
    Audit *audit = own ? own : run_audit(attempts->run);
    if (!attempts->number)
        audit->result->queue_ms = clock_epoch_ms() - attempts->submitted_ms.value;
    attempts_sign(attempts, audit);
    attempts->queued.heard.demand = DEMAND_PUBLISHED;

    /* No result is shown without its audit record. */
    Error error;
    if (local_audit_append(&worker->audit, audit, &error) < 0) {
        reply(worker, LOCAL_FAILURE, bytes_of(error.text));
        return;
    }
    local_courier_forget(worker->courier, audit->job);
    AUTO(buffer_clear) Buffer encoded = {0};
    result_encode(audit->result, &encoded);
    reply(worker, LOCAL_RESULT, buffer_bytes(&encoded));
}

static void publish_finished(LocalWorker *worker) {
    RunnerJob *job;
    TAILQ_FOREACH (job, &worker->runner.jobs, link) {
        if (job->state != RUNNER_FINISHED || job->heard.demand == DEMAND_PUBLISHED)
            continue;
        publish(worker, (LocalJob *)job);
        worker->published_ms = worker->runner.now_ms;
        wake(worker);
    }
}

static void on_broken(const char *cause, void *context) {
    publish_finished(context);
    reply(context, LOCAL_FAILURE, bytes_of(cause));
}

static void hand_to_runner(LocalWorker *worker, RunnerJob *job) {
    TAILQ_REMOVE(&worker->backlogs[job->lane], job, link);
    runner_add(&worker->runner, job);
}

static void on_step(UNUSED int fd, UNUSED short events, void *context) {
    LocalWorker *worker = context;
    Runner *runner = &worker->runner;
    int64_t now_ms = clock_steady_ms(), wake_ms = runner_step(runner, now_ms);
    size_t waiting = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        size_t ahead = runner->census.ahead[lane];
        for (; ahead < runner->options.slots + SPARE_JOBS && !TAILQ_EMPTY(&worker->backlogs[lane]);
             ahead++) {
            hand_to_runner(worker, TAILQ_FIRST(&worker->backlogs[lane]));
            wake_ms = now_ms;
        }
        waiting += ahead;
    }
    /* Only a result makes a command send another job, so a short queue must not wait. */
    if (waiting <= runner->options.slots || now_ms >= worker->published_ms + PACE_MS)
        publish_finished(worker);
    else
        wake_ms = MIN(wake_ms, worker->published_ms + PACE_MS);
    if (wake_ms < INT64_MAX) {
        struct timeval wait = timeval_of_ms(wake_ms - now_ms);
        evtimer_add(worker->step, &wait);
    }
    if (worker->stopping && TAILQ_EMPTY(&runner->jobs))
        event_base_loopbreak(worker->base);
}

/* A NULL `batch` or `id` matches every job. */
static bool matches(const RunnerJob *queued, const char *batch, const char *id) {
    const Job *job = attempts_of(queued)->job;
    return job && (!batch || text_equal(batch, job->batch)) && (!id || text_equal(id, job->id));
}

static void cancel(LocalWorker *worker, const char *batch, const char *id) {
    RunnerJob *job, *next;
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        for (job = TAILQ_FIRST(&worker->backlogs[lane]); job; job = next) {
            next = TAILQ_NEXT(job, link);
            if (matches(job, batch, id))
                hand_to_runner(worker, job);
        }
    }
    TAILQ_FOREACH (job, &worker->runner.jobs, link)
        job->cancelled |= matches(job, batch, id);
}

static void take_message(LocalWorker *worker, LocalKind kind, Bytes body) {
    AUTO(job_free) Job *job = NULL;
    Error error;
    if (job_decode(schema_of_job(), body, &job, &error) < 0) {
        reply(worker, LOCAL_FAILURE, bytes_of(error.text));
    } else if (kind == LOCAL_CANCEL) {
        cancel(worker, job->batch, job->id);
    } else {
        if (job->episode || job->stream)
            local_courier_listen(worker->courier, worker->base);
        Attempts *attempts = xcalloc(1, sizeof(LocalJob));
        int64_t epoch_ms = clock_epoch_ms(), steady_ms = clock_steady_ms();
        Lane lane = job->lane;
        *attempts = (Attempts){{lane, steady_ms}, &worker->site, TAKE(job), some_long(epoch_ms)};
        attempts_describe(attempts, epoch_ms, steady_ms);
        TAILQ_INSERT_TAIL(&worker->backlogs[lane], &attempts->queued, link);
    }
}

static void on_readable(int fd, UNUSED short events, void *context) {
    LocalWorker *worker = context;
    ssize_t size = read(fd, buffer_reserve(&worker->input, READ_BYTES), READ_BYTES);
    if (size > 0) {
        worker->input.size += (size_t)size;
        LocalHeader header;
        for (Bytes body; local_message_peek(&worker->input, &header, &body);) {
            take_message(worker, header.kind, body);
            local_message_drop(&worker->input, header);
        }
    } else if (size == 0 || errno != EAGAIN) {
        worker->stopping = true;
        event_del(worker->readable);
        cancel(worker, NULL, NULL);
    }
    wake(worker);
}

static void serve(LocalWorker *worker) {
    evutil_make_socket_nonblocking(worker->socket);
    worker->base = event_base_new();
    worker->output = evbuffer_new();
    worker->readable =
        event_new(worker->base, worker->socket, EV_READ | EV_PERSIST, on_readable, worker);
    worker->writable = event_new(worker->base, worker->socket, EV_WRITE, on_writable, worker);
    worker->step = evtimer_new(worker->base, on_step, worker);
    event_add(worker->readable, NULL);
    executor_attach(worker->site.executor, worker->base, on_broken, worker);

    local_courier_connect(worker->courier, executor_switchboard(worker->site.executor));

    unsigned slots = executor_slots(worker->site.executor);
    runner_init(&worker->runner, (RunnerOptions){slots},
                (RunnerPorts){attempts_ports, worker, NULL, conclude, forget});
    reply(worker, LOCAL_READY, (Bytes){(const char *)&slots, sizeof slots});
    event_base_dispatch(worker->base);

    local_courier_free(worker->courier);
    executor_free(worker->site.executor);
    event_free(worker->readable);
    event_free(worker->writable);
    event_free(worker->step);
    evbuffer_free(worker->output);
    event_base_free(worker->base);
    buffer_clear(&worker->input);
}

int local_worker_serve(int socket, const Settings *settings) {
    LocalWorker worker = {.socket = socket};
    worker.site = (AttemptSite){NULL, &worker.runner, "local", observe_attempt, &worker};
    for (int lane = 0; lane < LANE_COUNT; lane++)
        TAILQ_INIT(&worker.backlogs[lane]);
    Error error;
    int r = local_audit_open(&worker.audit, settings, &error);
    if (r == 0) {
        open_jobs_recover(settings);
        AUTO(close) int folder = open_jobs_make_folder(settings);
        if ((r = executor_new(&worker.site.executor, settings, &error)) == 0) {
            worker.courier = local_courier_new(folder);
            serve(&worker);
        }
        local_audit_close(&worker.audit);
    }
    if (r < 0)
        local_message_send(socket, LOCAL_FAILURE, bytes_of(error.text));
    return r < 0;
}
