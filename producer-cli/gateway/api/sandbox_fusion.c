/*
 * SandboxFusion's /run_code. verl tries again only after a 504, and scores any other failure as the
 * program's. So every fault of the platform is a 504, and a queue never makes a caller time out.
 */
#include <event2/event.h>
#include <math.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/client/input/large_data.h"
#include "producer-cli/gateway/api/exchange.h"

#define invalid(...) error_set(error, -EINVAL, __VA_ARGS__)

enum {
    DEFAULT_TIMEOUT_S = 10,
    DEFAULT_MEMORY_MB = 1024,
    /* verl gives up after both timeouts and 10 s without a byte. */
    GRACE_MS = 5000,
    TRIES_MAX = 3, /* As many as verl would have made, had it been told. */
    FETCHED_MAX_BYTES = 256 * MIB,
};

typedef struct CodeRun {
    Job *job;      /* Each try sends a copy. */
    Pairs fetched; /* From a path as it was asked for to the same as a result names it. */
    Result *result;
    struct event *timer;
    int fd; /* Of the answer, once it has had to begin without a result. Otherwise -1. */
    int errors;
    bool is_between_tries;
} CodeRun;

static json_t *field_of(const json_t *json, const char *name) {
    json_t *value = json_object_get(json, name);
    return json_is_null(value) ? NULL : value;
}

static int read_text(const json_t *value, const char *name, Arena *arena, Bytes *out,
                     Error *error) {
    if (!json_is_string(value) || json_exact_number(value))
        return invalid("%.200s: must be a string", name);
    *out = arena_bytes(arena, (Bytes){json_string_value(value), json_string_length(value)});
    return 0;
}

static int read_amount(const json_t *json, const char *name, double fallback, int64_t unit,
                       MaybeLong *out, Error *error) {
    const json_t *value = field_of(json, name);
    double amount = value ? json_number_value(value) : fallback;
    if (json_is_string(value))
        number_parse(json_string_value(value), &amount, NULL);
    if (unit == MIB && amount < 0)
        amount = fallback;
    if (!(amount > 0 && amount < 1e9))
        return invalid("%s: must be a number above 0", name);
    *out = some_long((int64_t)ceil(amount * (double)unit));
    return 0;
}

static const char *plain_path(const char *path) {
    while (text_starts_with(path, "./"))
        path += 1 + strspn(path + 1, "/");
    return path;
}

static int read_files(json_t *files, Job *job, Error *error) {
    if (files && !json_is_object(files))
        return invalid("files: must be an object from path to base64");
    const char *path;
    const json_t *value;
    json_object_foreach (files, path, value) {
        AUTO(buffer_clear) Buffer data = {0};
        if (json_is_null(value))
            continue;
        if (!json_is_string(value) ||
            base64_decode(&data, (Bytes){json_string_value(value), json_string_length(value)}) < 0)
            return invalid("files: %.200s is not base64", path);
        JobFile file = {arena_text(&job->arena, plain_path(path)),
                        {arena_bytes(&job->arena, buffer_bytes(&data))},
                        .writable = true};
        *LIST_ADD(&job->arena, &job->files) = file;
    }
    return 0;
}

static int read_fetch_files(const json_t *paths, CodeRun *run, Error *error) {
    Arena *arena = &run->job->arena;
    if (paths && !json_is_array(paths))
        return invalid("fetch_files: must be a list of paths");
    for (size_t i = 0; i < json_array_size(paths); i++) {
        Bytes path = {"", 0};
        if (read_text(json_array_get(paths, i), "fetch_files", arena, &path, error) < 0)
            return -EINVAL;
        if (path.data[0] == '/')
            return invalid("fetch_files: %.200s is absolute; give a relative path", path.data);
        AUTO(buffer_clear) Buffer glob = {0};
        for (const char *c = plain_path(path.data); *c; c++)
            buffer_printf(&glob, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
        *LIST_ADD(arena, &run->job->collect) = arena_bytes(arena, buffer_bytes(&glob)).data;
        *LIST_ADD(arena, &run->fetched) = (Pair){path.data, plain_path(path.data)};
    }
    return 0;
}

static int read_request(const json_t *json, CodeRun *run, Error *error) {
    Job *job = run->job;
    Arena *arena = &job->arena;
    Bytes language = {0};
    if (read_text(field_of(json, "code"), "code", arena, &job->code, error) < 0 ||
        read_text(field_of(json, "language"), "language", arena, &language, error) < 0 ||
        (field_of(json, "stdin") &&
         read_text(field_of(json, "stdin"), "stdin", arena, &job->input.bytes, error) < 0) ||
        read_amount(json, "run_timeout", DEFAULT_TIMEOUT_S, 1000, &job->limits.timeout_ms, error) <
            0 ||
        read_amount(json, "compile_timeout", DEFAULT_TIMEOUT_S, 1000, &job->build_limits.timeout_ms,
                    error) < 0 ||
        read_amount(json, "memory_limit_MB", DEFAULT_MEMORY_MB, MIB, &job->limits.memory_bytes,
                    error) < 0 ||
        read_files(field_of(json, "files"), job, error) < 0)
        return -EINVAL;
    job->language = language.data;
    job->batch = "run_code";
    job->lane = LANE_INTERACTIVE;
    job->scratch_exec = true;
    return read_fetch_files(field_of(json, "fetch_files"), run, error);
}

static json_t *lossy(Bytes bytes) {
    AUTO(buffer_clear) Buffer text = {0};
    utf8_append_lossy(&text, bytes);
    return json_stringn_nocheck(buffer_bytes(&text).data, text.size);
}

static json_t *step_json(const RunResult *run) {
    enum { KILLED = 9 };
    bool is_late = run->status == STATUS_TIMEOUT || run->status == STATUS_CPU_LIMIT;
    json_int_t code = long_or(run->exit_code, -long_or(run->signal, KILLED));
    return json_pack("{ss sf sf so? so so}", "status", is_late ? "TimeLimitExceeded" : "Finished",
                     "execution_time", (double)run->wall_ms / 1000, "cpu_time",
                     (double)run->cpu_ms / 1000, "return_code", is_late ? NULL : json_integer(code),
                     "stdout", lossy(run->out.kept), "stderr", lossy(run->err.kept));
}

static json_t *answer_json(const char *status, const char *message, json_t *build, json_t *run,
                           const char *worker) {
    return json_pack("{ss so so? so? ss? s{}}", "status", status, "message",
                     lossy(bytes_of(message)), "compile_result", build, "run_result", run,
                     "executor_pod_name", worker, "files");
}

static json_t *verdict_json(const Result *result) {
    const RunResult *build = result->build;
    bool ran = !build || build->status == STATUS_OK;
    return answer_json(result->run.status == STATUS_OK ? "Success" : "Failed", "",
                       build ? step_json(build) : NULL, ran ? step_json(&result->run) : NULL,
                       result->worker);
}

static int add_files(Exchange *exchange, Error *error) {
    const CodeRun *run = exchange->state;
    LargeData large = {exchange->backend->settings, exchange->backend->store};
    FOR_EACH (file, run->result->files) {
        FOR_EACH (wanted, run->fetched) {
            AUTO(buffer_clear) Buffer data = {0};
            AUTO(buffer_clear) Buffer text = {0};
            if (!text_equal(wanted->value, file->path))
                continue;
            if (file->blob &&
                large_data_read(&large, file->blob, FETCHED_MAX_BYTES, &data, error) < 0) {
                json_decref(exchange->answer);
                exchange->answer = answer_json("SandboxError", error->text, NULL, NULL, NULL);
                return 0;
            }
            base64_append(&text, file->blob ? buffer_bytes(&data) : file->data);
            json_object_set_new(json_object_get(exchange->answer, "files"), wanted->name,
                                lossy(buffer_bytes(&text)));
        }
    }
    return 0;
}

static void clear_run(CodeRun *run) {
    job_free(run->job);
    if (run->result)
        result_free(run->result);
    if (run->timer)
        event_free(run->timer);
}

static void send_answer(Exchange *exchange) {
    CodeRun *run = exchange->state;
    clear_run(run);
    if (run->fd < 0) {
        exchange_answer(exchange, 200, exchange->answer);
        return;
    }
    AUTO(buffer_clear) Buffer text = {0};
    text_append_json(&text, exchange->answer, 0);
    json_decref(exchange->answer);
    if (fd_write_all(run->fd, buffer_bytes(&text)) < 0)
        http_refuse(exchange->http, 503, "cannot write the answer");
    else
        http_stream_end(exchange->http);
}

static void send_copy(Exchange *exchange);

static void on_done(void *context, Result *result, int status, const char *cause) {
    Exchange *exchange = context;
    CodeRun *run = exchange->state;
    exchange->order = NULL;
    bool is_ours = result ? result->run.status == STATUS_ERROR : status == 503;
    cause = result ? result->run.message : cause;
    if (is_ours && run->fd >= 0 && !result) { /* An outage is waited out, as a queue is. */
        run->is_between_tries = true;
    } else if (is_ours && run->fd >= 0 && ++run->errors < TRIES_MAX) {
        send_copy(exchange);
    } else if (run->fd < 0 && (is_ours || !result)) {
        clear_run(run);
        http_refuse(exchange->http, is_ours ? 503 : status == 400 ? 422 : status, "%s", cause);
    } else if (!result || !status_is_verdict(result->run.status)) {
        exchange->answer = answer_json("SandboxError", cause, NULL, NULL, NULL);
        send_answer(exchange);
    } else {
        exchange->answer = verdict_json(result);
        run->result = result->files.count ? result_copy(result) : NULL;
        if (run->result)
            exchange_work(exchange, exchange->backend->errands, add_files, send_answer);
        else
            send_answer(exchange);
    }
}

static void on_gone(void *context) {
    Exchange *exchange = context;
    if (exchange->order)
        order_leave(exchange->order);
    else if (!((CodeRun *)exchange->state)->is_between_tries)
        return;
    clear_run(exchange->state);
    http_refuse(exchange->http, STATUS_CALLER_GONE, "the caller has gone");
}

static void send_copy(Exchange *exchange) {
    CodeRun *run = exchange->state;
    run->is_between_tries = false;
    exchange_order(exchange, job_copy(run->job), (OrderTerms){.done = on_done});
    exchange->http->on_gone = on_gone;
}

/* JSON may begin with spaces, and each starts the caller's timeout again. */
static void keep_caller(UNUSED int fd, UNUSED short events, void *context) {
    Exchange *exchange = context;
    CodeRun *run = exchange->state;
    if (run->fd < 0 && (run->fd = temporary_file(&(Error){0})) >= 0)
        http_stream_from(exchange->http, JSON_TYPE, run->fd);
    if (run->fd >= 0 && fd_write_all(run->fd, bytes_of(" ")) == 0)
        http_stream_more(exchange->http);
    if (run->is_between_tries)
        send_copy(exchange);
    struct timeval wait = timeval_of_ms(GRACE_MS);
    evtimer_add(run->timer, &wait);
}

static void run_code(Exchange *exchange) {
    json_auto_t *json = exchange_json(exchange, 422);
    if (!json)
        return;
    CodeRun *run = exchange->state = arena_alloc(exchange->arena, 1, sizeof *run);
    *run = (CodeRun){job_new(), .fd = -1};
    Error error;
    if (read_request(json, run, &error) < 0) {
        clear_run(run);
        http_refuse(exchange->http, 422, "%s", error.text);
        return;
    }
    exchange_warm(exchange, run->job);
    struct timeval wait = timeval_of_ms(run->job->limits.timeout_ms.value +
                                        run->job->build_limits.timeout_ms.value + GRACE_MS);
    run->timer = evtimer_new(exchange->backend->loop, keep_caller, exchange);
    evtimer_add(run->timer, &wait);
    send_copy(exchange);
}

static void ping(Exchange *exchange) {
    exchange_answer(exchange, 200, json_string("pong"));
}

const Route sandbox_fusion_routes[] = {
    {"POST", "/run_code", run_code, .busy_status = 504},
    {"GET", "/v1/ping", ping, .is_open = true},
    {0},
};
