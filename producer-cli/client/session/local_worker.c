#include "producer-cli/client/session/local_worker.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <sys/queue.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/client/session/local_message.h"
#include "worker/run/executor.h"

enum {
    READ_BYTES = 256 * 1024,
    /* With jobs still waiting, results leave this far apart. Together they cost less. */
    PACE_MS = 50,
};

typedef struct Task {
    TAILQ_ENTRY(Task) link;
    struct LocalWorker *worker;
    Job *job;
    Run *run;
    bool cancelled;
    int64_t submitted_ms;
    int64_t started_ms; /* Of this attempt. 0 while it waits. */
    __typeof__((Audit){0}.attempts) earlier;
} Task;

typedef struct LocalWorker {
    int socket;
    const char *name;
    Executor *executor;
    LocalAudit audit;
    struct event_base *base;
    struct event *readable;
    struct event *writable;
    struct event *pace; /* Pending until the next results are due. */
    Buffer input;
    struct evbuffer *output;
    TAILQ_HEAD(, Task) tasks; /* In order of arrival. The command bounds their number. */
    bool stopping;
} LocalWorker;

static void advance(LocalWorker *worker);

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

static void publish(Task *task, Audit *audit) {
    LocalWorker *worker = task->worker;
    Result *result = audit->result;
    result->attempt = (int64_t)task->earlier.count + (task->started_ms != 0);
    result->worker = worker->name;
    result->queue_ms =
        (task->started_ms ? task->started_ms : clock_epoch_ms()) - task->submitted_ms;
    audit->submitted_ms = some_long(task->submitted_ms);
    audit->attempts = task->earlier;

    /* No result is shown without its audit record. */
    Error error;
    if (local_audit_append(&worker->audit, audit, &error) < 0) {
        reply(worker, LOCAL_FAILURE, bytes_of(error.text));
        return;
    }
    AUTO(buffer_clear) Buffer encoded = {0};
    result_encode(result, &encoded);
    reply(worker, LOCAL_RESULT, buffer_bytes(&encoded));
}

static void retry(Task *task, const RunResult *failed) {
    Arena *arena = &task->job->arena;
    Attempt attempt = {(int64_t)task->earlier.count + 1, task->worker->name,
                       some_long(task->started_ms), arena_text(arena, failed->reason),
                       arena_text(arena, failed->message)};
    *LIST_ADD(arena, &task->earlier) = attempt;
    run_free(task->run);
    task->run = run_new(task->worker->executor, task->job);
    task->started_ms = 0;
}

static void settle(Task *task) {
    Audit *audit = run_audit(task->run);
    if (audit->result->run.status == STATUS_ERROR && task->started_ms && !task->cancelled &&
        (int)task->earlier.count + 1 < job_max_attempts(task->job)) {
        retry(task, &audit->result->run);
        return;
    }
    publish(task, audit);
    TAILQ_REMOVE(&task->worker->tasks, task, link);
    run_free(task->run);
    job_free(task->job);
    free(task);
}

static void on_done(UNUSED Run *run, void *context) {
    advance(context);
}

static void on_pace(UNUSED int fd, UNUSED short events, void *context) {
    advance(context);
}

/* Starts the jobs that fit, and returns how many are left waiting. */
static size_t start_waiting(LocalWorker *worker) {
    const Run *refused = NULL;
    size_t waiting = 0;
    int64_t now_ms = clock_epoch_ms();
    Task *task;
    TAILQ_FOREACH (task, &worker->tasks, link) {
        if (task->started_ms)
            continue;
        if (long_or(task->job->deadline_ms, INT64_MAX) < now_ms)
            run_cancel(task->run, "deadline", "The job's deadline passed before it started.");
        if (run_is_done(task->run))
            continue;
        if (run_admit(task->run, refused)) {
            task->started_ms = now_ms;
            run_start(task->run, on_done, worker);
        } else if (waiting++ == 0) {
            refused = task->run;
        }
    }
    return waiting;
}

/* Returns whether any job had ended. */
static bool settle_ended(LocalWorker *worker) {
    bool found = false;
    for (Task *task = TAILQ_FIRST(&worker->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (run_is_done(task->run)) {
            settle(task);
            found = true;
        }
    }
    return found;
}

static void on_broken(const char *cause, void *context) {
    settle_ended(context);
    reply(context, LOCAL_FAILURE, bytes_of(cause));
}

static void advance(LocalWorker *worker) {
    /* Only a result makes the command send another job, so a short queue must not wait. */
    while ((start_waiting(worker) <= executor_slots(worker->executor) ||
            !evtimer_pending(worker->pace, NULL)) &&
           settle_ended(worker))
        evtimer_add(worker->pace, &(struct timeval){.tv_usec = PACE_MS * 1000L});
    if (worker->stopping && TAILQ_EMPTY(&worker->tasks))
        event_base_loopbreak(worker->base);
}

/* A NULL `batch` or `id` matches every job. */
static void cancel(LocalWorker *worker, const char *batch, const char *id) {
    Task *task;
    TAILQ_FOREACH (task, &worker->tasks, link) {
        if (task->cancelled || (batch && !text_equal(batch, task->job->batch)) ||
            (id && !text_equal(id, task->job->id)))
            continue;
        task->cancelled = true;
        if (!run_is_done(task->run))
            run_cancel(task->run, "cancelled", "The job was cancelled.");
    }
}

static void take_message(LocalWorker *worker, LocalKind kind, Bytes body) {
    AUTO(job_free) Job *job = NULL;
    Error error;
    if (job_decode(schema_of_job(), body, &job, &error) < 0) {
        reply(worker, LOCAL_FAILURE, bytes_of(error.text));
    } else if (kind == LOCAL_CANCEL) {
        cancel(worker, job->batch, job->id);
    } else {
        Task *task = xcalloc(1, sizeof *task);
        *task = (Task){.worker = worker, .job = TAKE(job), .submitted_ms = clock_epoch_ms()};
        task->run = run_new(worker->executor, task->job);
        TAILQ_INSERT_TAIL(&worker->tasks, task, link);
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
    advance(worker);
}

static void serve(LocalWorker *worker) {
    evutil_make_socket_nonblocking(worker->socket);
    worker->base = event_base_new();
    worker->output = evbuffer_new();
    worker->readable =
        event_new(worker->base, worker->socket, EV_READ | EV_PERSIST, on_readable, worker);
    worker->writable = event_new(worker->base, worker->socket, EV_WRITE, on_writable, worker);
    worker->pace = evtimer_new(worker->base, on_pace, worker);
    event_add(worker->readable, NULL);
    executor_attach(worker->executor, worker->base, on_broken, worker);

    unsigned slots = executor_slots(worker->executor);
    reply(worker, LOCAL_READY, (Bytes){(const char *)&slots, sizeof slots});
    event_base_dispatch(worker->base);

    executor_free(worker->executor);
    event_free(worker->readable);
    event_free(worker->writable);
    event_free(worker->pace);
    evbuffer_free(worker->output);
    event_base_free(worker->base);
    buffer_clear(&worker->input);
}

int local_worker_serve(int socket, const Settings *settings) {
    LocalWorker worker = {.socket = socket, .name = "local"};
    TAILQ_INIT(&worker.tasks);
    Error error;
    int r = local_audit_open(&worker.audit, settings, &error);
    if (r == 0) {
        if ((r = executor_new(&worker.executor, settings, &error)) == 0)
            serve(&worker);
        local_audit_close(&worker.audit);
    }
    if (r < 0)
        local_message_send(socket, LOCAL_FAILURE, bytes_of(error.text));
    return r < 0;
}
