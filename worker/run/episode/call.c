#include "worker/run/episode/call.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/state.h"
#include "worker/run/episode/transfer.h"
#include "worker/run/step/step.h"

enum {
    FILES_TIMEOUT_MS = 300000,
    INTERRUPT_GRACE_MS = 2000, /* For the interpreter to stop with its variables intact. */
    KILL_GRACE_MS = 20000,
    CALLER_SILENCE_MS = 15000,
    ANSWER_MAX_BYTES = 10 << 20,
    USUAL_ROWS = 24,
    USUAL_COLUMNS = 80,
};

extern const char episode_interpreter[];

int visit_make_file(const Visit *visit, Error *error) {
    const Settings *settings = visit->premises->context->services->policy->settings;
    AUTO(close) int folder = state_open_cache(settings->state_dir, "blobs", error);
    if (folder < 0)
        return folder;
    int fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(error, "cannot make a temporary file") : fd;
}

void visit_free(Visit *visit) {
    fd_close(&visit->input_fd);
    fd_close(&visit->data_fd);
    if (visit->blobs)
        blob_hold_free(visit->blobs);
    buffer_clear(&visit->answer);
    json_decref(visit->request);
    arena_clear(&visit->arena);
    free(visit);
}

DEFINE_AUTO(Visit, visit_free)

/* From here to visit_start, functions return a refusal or NULL. */

static json_t *set_limits(Visit *visit) {
    const Plan *plan = visit->premises->context->plan;
    const EpisodeCall *call = &visit->call;
    int64_t most_ms = plan->ceilings.timeout_ms.value;
    bool on_files = visit_is_on_files(visit);
    int64_t most_bytes = on_files ? CALL_DATA_MAX_BYTES : plan->ceilings.output_bytes.value;
    visit->timeout_ms =
        long_or(call->timeout_ms, call->interactive ? most_ms
                                  : on_files        ? MIN(FILES_TIMEOUT_MS, most_ms)
                                                    : plan->program.limits.timeout_ms.value);
    visit->limit_bytes =
        long_or(call->limit_bytes, on_files ? most_bytes : plan->program.limits.output_bytes.value);
    bool is_long = visit->timeout_ms > most_ms;
    if (!is_long && visit->limit_bytes <= most_bytes)
        return NULL;
    return call_reply_new(
        STATUS_REJECTED, "limit_too_high", "%s is %s, above this worker's ceiling of %s.",
        is_long ? "timeout" : "limit",
        (is_long ? duration_text(visit->timeout_ms) : size_text(visit->limit_bytes)).text,
        (is_long ? duration_text(most_ms) : size_text(most_bytes)).text);
}

static json_t *host_failed(const Error *error) {
    return call_reply_new(STATUS_ERROR, "host_failed", "The worker %s.", error->text);
}

static json_t *open_data(Visit *visit) {
    StepContext *context = visit->premises->context;
    const Settings *settings = context->services->policy->settings;
    Content data = visit->call.data;
    AUTO(buffer_clear) Buffer line = {0};
    if (visit->call.kind == CALL_PYTHON) {
        json_auto_t *code = json_stringn(visit->call.code.data, visit->call.code.size);
        text_append_json(&line, code, JSON_ENCODE_ANY);
        buffer_append(&line, "\n", 1);
        data.bytes = buffer_bytes(&line);
    }
    Error error;
    if (visit->call.interactive)
        return (visit->input_fd = visit_make_file(visit, &error)) < 0 ? host_failed(&error) : NULL;
    visit->input_is_whole = visit->call.kind != CALL_PYTHON;
    if (!data.blob && data.bytes.size == 0 && visit->call.kind != CALL_UPLOAD)
        return NULL;
    /* With a hold of its own, the cache can evict the blob when the call is over. */
    StepContext own = {.texts = &visit->arena};
    own.blobs = visit->blobs = blob_hold_new(context->services->blob_store, settings->state_dir,
                                             (uint64_t)settings->blob_cache_bytes);
    RunResult failure = {0};
    visit->input_fd = context_open_content(&own, data, &failure);
    return visit->input_fd < 0 ? call_reply_of(&failure) : NULL;
}

static json_t *prepare_input(Visit *visit) {
    json_t *refusal = open_data(visit);
    if (refusal || visit->input_fd < 0)
        return refusal;
    if (visit->call.kind == CALL_UPLOAD) {
        Error error;
        AUTO(close) int tar = fd_take(&visit->input_fd);
        int r = visit->input_fd = visit_make_file(visit, &error);
        if (r >= 0)
            r = transfer_from_tar(tar, visit->input_fd, &error);
        if (r == -EBADMSG || r == -EFBIG)
            return call_reply_new(STATUS_REJECTED, "invalid_call", "data: %s.", error.text);
        if (r < 0)
            return host_failed(&error);
    }
    visit->input_size = lseek(visit->input_fd, 0, SEEK_END);
    return NULL;
}

static json_t *prepare(Visit *visit) {
    Error error;
    if (call_from_json(json_object_get(visit->request, "call"), &visit->arena, &visit->call,
                       &error) < 0)
        return call_reply_new(STATUS_REJECTED, "invalid_call", "%s.", error.text);
    json_t *refusal = set_limits(visit) ?: prepare_input(visit);
    if (!refusal &&
        (visit->call.kind == CALL_READ || visit->call.kind == CALL_DOWNLOAD ||
         visit->call.kind == CALL_SAVE) &&
        (visit->data_fd = visit_make_file(visit, &error)) < 0)
        return host_failed(&error);
    return refusal;
}

static void send_input(Visit *visit) {
    ServeLink *link = &visit->premises->link;
    size_t size = (size_t)MIN(visit->input_size - visit->input_sent, SERVE_CHUNK_BYTES);
    if (visit->input_is_away || (size == 0 && !visit->input_is_whole))
        return;
    AUTO(free) char *data = xrealloc(NULL, size + 1, 1);
    if (size && pread(visit->input_fd, data, size, visit->input_sent) != (ssize_t)size) {
        visit_stop(visit, VISIT_HOST_FAILED);
        return;
    }
    link_send(link, SERVE_INPUT, visit->slot, (Bytes){data, size});
    visit->input_sent += (int64_t)size;
    visit->input_is_away = true;
    visit->input_mark = link->sent_bytes + link->out.size;
    visit->input_is_whole &= size > 0; /* The end is sent once. */
}

static void send_start(Visit *visit) {
    static const ServeTask tasks[] = {[CALL_READ] = SERVE_TASK_READ,
                                      [CALL_WRITE] = SERVE_TASK_WRITE,
                                      [CALL_UPLOAD] = SERVE_TASK_UNPACK,
                                      [CALL_DOWNLOAD] = SERVE_TASK_PACK,
                                      [CALL_SAVE] = SERVE_TASK_PACK};
    Premises *premises = visit->premises;
    const EpisodeCall *call = &visit->call;
    ServeStart start = {(uint64_t)visit->limit_bytes, (int32_t)long_or(call->mode, -1),
                        call->command ? SERVE_TASK_SHELL : tasks[call->kind],
                        .has_side = call->kind == CALL_PYTHON};
    if (call->terminal) {
        start.rows = (uint16_t)long_or(call->rows, USUAL_ROWS);
        start.columns = (uint16_t)long_or(call->columns, USUAL_COLUMNS);
    }
    const char *shell[] = {"", "-c", call->command};
    const char *python[] = {"python3", "-uc", episode_interpreter};
    bool is_save = call->kind == CALL_SAVE;
    const char *place[] = {is_save ? JAIL_SCRATCH : call->path, call->name ?: ""};
    Strings own = call->command               ? (Strings){shell, COUNT_OF(shell)}
                  : call->kind == CALL_PYTHON ? (Strings){python, COUNT_OF(python)}
                  : place[0]                  ? (Strings){place, COUNT_OF(place)}
                                              : call->argv;
    Arena *arena = &visit->arena;
    Strings words = {0};
    *LIST_ADD(arena, &words) = is_save ? "" : call->user ?: premises->user;
    *LIST_ADD(arena, &words) = call->cwd ?: "";
    FOR_EACH (word, own)
        *LIST_ADD(arena, &words) = *word;
    Pairs env = {0};
    if (call->terminal && !pairs_find(premises->job->env, "TERM"))
        *LIST_ADD(arena, &env) = (Pair){"TERM", "xterm"};
    /* A change of user sets these. */
    FOR_EACH (variable, premises->job->env)
        if (text_equal(variable->name, "HOME") || text_equal(variable->name, "USER"))
            *LIST_ADD(arena, &env) = *variable;
    FOR_EACH (variable, call->env)
        *LIST_ADD(arena, &env) = *variable;
    link_send_start(&premises->link, visit->slot, start, words, env);
}

static void relay(void *context, int stream, Bytes bytes) {
    const Visit *visit = context;
    const Premises *premises = visit->premises;
    if (visit->call.stream)
        mailbox_send_output(premises->mailbox, visit->request, stream, bytes);
    if (premises->job->stream)
        mailbox_broadcast(premises->mailbox, stream, bytes);
}

static void launch(Visit *visit) {
    Premises *premises = visit->premises;
    Pairs secrets = premises->context->plan->secrets;
    bool on_files = visit_is_on_files(visit), is_python = visit->call.kind == CALL_PYTHON;
    visit->output = output_make(on_files ? PATH_MAX : (size_t)visit->limit_bytes, secrets, NULL);
    if (!on_files && (visit->call.stream || premises->job->stream)) {
        visit->trickle = trickle_make(relay, visit, secrets, visit->limit_bytes);
        visit->output.trickle = &visit->trickle;
    }
    jail_measure(premises->jail, &visit->before);
    visit->heard_ms = visit->started_ms = clock_steady_ms();
    visit->due_ms = visit->started_ms + visit->timeout_ms;
    if (is_python && premises->has_interpreter)
        link_send(&premises->link, SERVE_MARK, visit->slot, (Bytes){0});
    else
        send_start(visit);
    premises->has_interpreter |= is_python;
    send_input(visit);
}

Visit *visit_start(Premises *premises, json_t *request, unsigned slot, json_t **refusal) {
    AUTO(visit_free) Visit *visit = xcalloc(1, sizeof *visit);
    *visit = (Visit){premises, json_incref(request), .slot = slot, .input_fd = -1, .data_fd = -1};
    if ((*refusal = prepare(visit)))
        return NULL;
    Error error;
    int index = journal_begin(&premises->journal, &visit->call, &error);
    if (index == -ENOSPC)
        *refusal = call_reply_new(STATUS_REJECTED, "too_many_calls", "%s.", error.text);
    else if (index < 0 && index != -EAGAIN)
        *refusal = call_reply_new(STATUS_ERROR, "blob_store_failed", "%s.", error.text);
    if (index < 0)
        return NULL;
    visit->index = (size_t)index;
    launch(visit);
    return TAKE(visit);
}

/* A message that comes twice has an offset that is past, and adds nothing. */
json_t *visit_take_input(Visit *visit, const json_t *message) {
    const char *base64 = "";
    json_int_t offset = 0;
    int is_last = false, rows = 0, columns = 0;
    AUTO(buffer_clear) Buffer data = {0};
    if (!visit->call.interactive ||
        json_unpack((json_t *)message, "{s?s s?I s?b s?i s?i}", "base64", &base64, "offset",
                    &offset, "end", &is_last, "rows", &rows, "columns", &columns) < 0 ||
        base64_decode(&data, bytes_of(base64)) < 0 || offset > visit->input_size)
        return call_reply_new(STATUS_REJECTED, "invalid_call",
                              "input: needs an interactive call, and base64 at the next offset.");
    if (rows > 0 && columns > 0) {
        const uint16_t size[] = {(uint16_t)rows, (uint16_t)columns};
        link_send(&visit->premises->link, SERVE_RESIZE, visit->slot,
                  (Bytes){(const char *)size, sizeof size});
    }
    if (offset == visit->input_size) {
        if (offset + (int64_t)data.size > CALL_DATA_MAX_BYTES)
            visit_stop(visit, VISIT_TOO_LARGE);
        else if (fd_write_all(visit->input_fd, buffer_bytes(&data)) < 0)
            visit_stop(visit, VISIT_HOST_FAILED);
        else
            visit->input_size += (int64_t)data.size;
        visit->input_is_whole |= is_last;
        if (data.size && (memchr(data.data, '\r', data.size) || memchr(data.data, '\n', data.size)))
            journal_note_input(&visit->premises->journal, visit->index, visit->input_fd,
                               (size_t)visit->input_size);
        send_input(visit);
    }
    return call_reply_new(STATUS_OK, "ok", "The call has the input.");
}

static void keep_data(Visit *visit, Bytes bytes) {
    if (visit->stop)
        return;
    if ((visit->data_size += (int64_t)bytes.size) > visit->limit_bytes)
        visit_stop(visit, VISIT_TOO_LARGE);
    else if (fd_write_all(visit->data_fd, bytes) < 0)
        visit_stop(visit, VISIT_HOST_FAILED);
}

bool visit_hear(Visit *visit, ServeType type, Bytes body) {
    bool is_python = visit->call.kind == CALL_PYTHON;
    if (type == SERVE_END) {
        memcpy(&visit->end, body.data, sizeof visit->end);
        visit->has_ended = true;
    } else if (type == SERVE_TAKEN && visit->premises->link.sent_bytes >= visit->input_mark) {
        visit->input_is_away = false;
        send_input(visit);
    } else if (type == SERVE_SIDE && is_python) {
        if (visit->answer.size + body.size <= ANSWER_MAX_BYTES)
            buffer_append(&visit->answer, body.data, body.size);
        /* One that is being killed must not be taken for the next call's. */
        return visit->stops < 2 && memchr(body.data, '\n', body.size);
    } else if (type == SERVE_STDOUT && visit->data_fd >= 0) {
        keep_data(visit, body);
    } else if (type == SERVE_STDOUT || type == SERVE_STDERR) {
        output_feed(&visit->output, type == SERVE_STDERR, body);
    }
    return visit->has_ended;
}

static void send_stop(Visit *visit) {
    bool is_gentle = visit->call.kind == CALL_PYTHON && visit->stops == 0;
    link_send(&visit->premises->link, is_gentle ? SERVE_INTERRUPT : SERVE_KILL, visit->slot,
              (Bytes){0});
    visit->stops = is_gentle ? 1 : 2;
    visit->due_ms = clock_steady_ms() + (is_gentle ? INTERRUPT_GRACE_MS : KILL_GRACE_MS);
}

void visit_stop(Visit *visit, VisitStop cause) {
    if (visit->stop)
        return;
    visit->stop = cause;
    send_stop(visit);
}

/* As for a job, the time that it waited for a CPU that it was due does not count. */
static int64_t deadline_ms(const Visit *visit) {
    const JailGauges *before = &visit->before;
    JailGauges now = *before;
    jail_measure(visit->premises->jail, &now);
    double wanted = now.wanted_us - before->wanted_us, got = (double)(now.cpu_us - before->cpu_us);
    double lost_us = wanted > got ? (now.ready_us - before->ready_us) * (1 - got / wanted) : 0;
    return visit->started_ms + visit->timeout_ms + visit->stalled_ms +
           MIN((int64_t)(lost_us / 1000), visit->timeout_ms * STEP_GRACE_FACTOR);
}

void visit_excuse(Visit *visit, int64_t stalled_ms) {
    visit->stalled_ms += stalled_ms;
    visit->due_ms += stalled_ms;
    visit->heard_ms += stalled_ms;
}

int64_t visit_tend(Visit *visit, int64_t now_ms) {
    if (now_ms >= visit->due_ms && visit->stops == 2)
        return -1;
    if (now_ms >= visit->due_ms && visit->stop)
        send_stop(visit);
    else if (now_ms >= visit->due_ms && now_ms >= (visit->due_ms = deadline_ms(visit)))
        visit_stop(visit, VISIT_TIMED_OUT);
    int64_t next_ms = visit->due_ms;
    /* Nobody else can end a shell whose caller has gone. */
    if (visit->call.interactive && now_ms >= visit->heard_ms + CALLER_SILENCE_MS)
        visit_stop(visit, VISIT_CANCELLED);
    else if (visit->call.interactive)
        next_ms = MIN(next_ms, visit->heard_ms + CALLER_SILENCE_MS);
    return visit->output.trickle && trickle_flush(&visit->trickle) ? now_ms + TRICKLE_PAUSE_MS
                                                                   : MIN(next_ms, visit->due_ms);
}
