#include "worker/run/episode/reply.h"

#include <string.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "worker/run/episode/call.h"
#include "worker/run/episode/save.h"
#include "worker/run/episode/transfer.h"
#include "worker/run/files/mapping.h"

#define SET(reply, ...) run_result_set((reply)->arena, &(reply)->run, __VA_ARGS__)

enum { EXIT_CANNOT_RUN = 126, EXIT_NO_COMMAND = 127 };

typedef struct VisitReply {
    Visit *visit;
    Arena *arena;
    Pairs secrets;
    RunResult run;
    json_t *extra; /* The reply's other members. */
    Bytes value;
    Hasher *hasher;
} VisitReply;

static void add(VisitReply *reply, const char *name, json_t *value) {
    json_object_set_new(reply->extra, name, value);
}

static const char *describe_errno(int code) {
    return strerrordesc_np(code) ?: "Unknown error";
}

static void fail_on_file(VisitReply *reply, const char *path, int code, const char *cause) {
    AUTO(buffer_clear) Buffer shown = {0};
    utf8_append_lossy(&shown, bytes_of(path));
    SET(reply, STATUS_FAILED, "file_error", "%s: %s.", shown.data, cause ?: describe_errno(code));
    add(reply, "errno", json_string(strerrorname_np(code) ?: "EIO"));
    add(reply, "path", json_string(shown.data));
    add(reply, "cause", json_string(cause ?: describe_errno(code)));
}

static void fail_for_size(VisitReply *reply) {
    const Visit *visit = reply->visit;
    int64_t most = visit->call.path ? visit->limit_bytes : CALL_DATA_MAX_BYTES;
    fail_on_file(reply, visit->call.path ?: "stdin", EFBIG,
                 arena_printf(reply->arena, "Larger than the limit of %s", size_text(most).text));
}

/* As a shell would report it, since that is what an agent expects to read. */
static void fail_to_run(VisitReply *reply, int code) {
    const EpisodeCall *call = &reply->visit->call;
    const char *command = call->argv.count ? call->argv.items[0] : call->command ? "sh" : "python3";
    bool is_missing = code == ENOENT || code == ENOTDIR;
    const char *cause = is_missing       ? "command not found"
                        : code == EAGAIN ? "the episode has reached its limit on processes"
                                         : describe_errno(code);
    SET(reply, STATUS_FAILED, is_missing ? "command_not_found" : "command_not_executable",
        "%.200s: %s.", command, cause);
    reply->run.exit_code = some_long(is_missing ? EXIT_NO_COMMAND : EXIT_CANNOT_RUN);
    reply->run.err.kept = bytes_of(arena_printf(reply->arena, "%.200s: %s\n", command, cause));
    reply->run.err.total_bytes = (int64_t)reply->run.err.kept.size;
    add(reply, "errno", json_string(strerrorname_np(code) ?: "EIO"));
}

static void judge_failed_start(VisitReply *reply) {
    const Visit *visit = reply->visit;
    const char *user = visit->call.user ?: visit->premises->user;
    int code = visit->end.failure_errno, stage = visit->end.failed_stage;
    if (stage == SERVE_STAGE_USER && code == ENOENT)
        SET(reply, STATUS_REJECTED, "unknown_user", "The jail has no user \"%.200s\".", user);
    else if (stage == SERVE_STAGE_USER)
        SET(reply, STATUS_REJECTED, "user_not_allowed",
            "A call can run as \"%.200s\" only in an episode that was opened with user or "
            "writable_root.",
            user);
    else if (stage == SERVE_STAGE_FOLDER)
        fail_on_file(reply, visit->call.cwd ?: ".", code, NULL);
    else if (!visit_is_on_files(visit))
        fail_to_run(reply, code);
    else if (code == EFBIG && visit->call.kind == CALL_READ)
        fail_for_size(reply);
    else
        fail_on_file(reply, reply->run.err.kept.size ? reply->run.err.kept.data : visit->call.path ?: JAIL_SCRATCH,
                     code, code == ESTALE ? "It shrank while it was read" : NULL);
}

static void judge_exit_code(VisitReply *reply, int code) {
    reply->run.exit_code = some_long(code);
    SET(reply, code ? STATUS_FAILED : STATUS_OK, code ? "exit_code" : "ok",
        "The call exited with code %d.", code);
}

static void judge_wait_status(VisitReply *reply, int status) {
    if (!WIFSIGNALED(status)) {
        judge_exit_code(reply, WEXITSTATUS(status));
        return;
    }
    reply->run.signal = some_long(WTERMSIG(status));
    SET(reply, STATUS_SIGNALED, "signal", "The call was killed by signal %d (SIG%s).",
        WTERMSIG(status), sigabbrev_np(WTERMSIG(status)) ?: "RT");
}

static void take_answer(VisitReply *reply) {
    Bytes text = buffer_bytes(&reply->visit->answer);
    json_auto_t *answer = text_has_few_json_parts(text)
                              ? json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL)
                              : NULL;
    const json_t *value = json_object_get(answer, "value");
    const json_t *exit_code = json_object_get(answer, "exit_code");
    judge_exit_code(reply, json_is_integer(exit_code) ? (uint8_t)json_integer_value(exit_code) : 1);
    if (json_is_string(value)) {
        Bytes plain = {json_string_value(value), json_string_length(value)};
        reply->value = mask_copy(reply->secrets, plain, reply->arena);
        hasher_add(reply->hasher, reply->value.data, reply->value.size);
        add(reply, "value", json_stringn(reply->value.data, reply->value.size));
    }
    json_t *images = json_array();
    const json_t *offered = json_object_get(answer, "images");
    for (size_t i = 0; i < json_array_size(offered); i++) {
        AUTO(buffer_clear) Buffer image = {0};
        AUTO(buffer_clear) Buffer encoded = {0};
        Bytes given = bytes_of(json_string_value(json_array_get(offered, i)));
        if (base64_decode(&image, given) < 0 || image.size == 0 ||
            transfer_holds_secret(reply->secrets, buffer_bytes(&image)))
            continue;
        base64_append(&encoded, buffer_bytes(&image));
        json_array_append_new(images, json_string(encoded.data));
    }
    add(reply, "images", images);
}

static void judge_stop(VisitReply *reply) {
    const Visit *visit = reply->visit;
    reply->run.exit_code = reply->run.signal = (MaybeLong){0};
    if (visit->stop == VISIT_TIMED_OUT) {
        *LIST_ADD(reply->arena, &reply->run.limits_hit) = "timeout";
        SET(reply, STATUS_TIMEOUT, "timeout", "The call was stopped at its timeout of %s.",
            duration_text(visit->timeout_ms).text);
    } else if (visit->stop == VISIT_TOO_LARGE) {
        fail_for_size(reply);
    } else if (visit->stop == VISIT_CANCELLED) {
        SET(reply, STATUS_CANCELLED, "cancelled", "The call was cancelled.");
    } else {
        SET(reply, STATUS_ERROR, "host_failed", "The worker could not hold the call's data.");
    }
}

/* The gauges are the whole jail's, so they include what ran in the background meanwhile. */
static void add_evidence(VisitReply *reply) {
    const Premises *premises = reply->visit->premises;
    const JailGauges *before = &reply->visit->before;
    JailGauges now = *before;
    jail_measure(premises->jail, &now);
    RunResult *run = &reply->run;
    run->cpu_ms = (int64_t)(now.cpu_us - before->cpu_us) / 1000;
    run->peak_memory_bytes = (int64_t)now.peak_memory_bytes;
    bool failed = run->status == STATUS_FAILED || run->status == STATUS_SIGNALED;
    if (now.oom_kills > before->oom_kills && now.host_ran_out) {
        if (failed)
            SET(reply, STATUS_ERROR, "host_out_of_memory",
                "The host ran out of memory while the episode was within its limit.");
    } else if (now.oom_kills > before->oom_kills) {
        *LIST_ADD(reply->arena, &run->limits_hit) = "memory";
        if (failed)
            SET(reply, STATUS_MEMORY_LIMIT, "memory_limit",
                "The episode needed more than its %s of memory, which includes its scratch files, "
                "so a process was killed.",
                size_text(premises->context->plan->program.limits.memory_bytes.value).text);
    }
    if (now.refused_forks > before->refused_forks)
        *LIST_ADD(reply->arena, &run->limits_hit) = "processes";
    if (now.scratch_is_full)
        *LIST_ADD(reply->arena, &run->limits_hit) = "scratch";
    if (now.disk_is_full)
        *LIST_ADD(reply->arena, &run->limits_hit) = "disk";
    if (run->out.truncated || run->err.truncated)
        *LIST_ADD(reply->arena, &run->limits_hit) = "output";
}

static int add_data(VisitReply *reply, int fd, Error *error) {
    const RunServices *services = reply->visit->premises->context->services;
    AUTO(mapping_clear) Mapping data = {0};
    if (mapping_open(&data, fd) < 0)
        return error_errno(error, "cannot read it back");
    add(reply, "size", json_integer((json_int_t)data.bytes.size));
    bool has_store = services->policy->settings->blob_store;
    if ((int64_t)data.bytes.size <=
        (has_store ? CALL_INLINE_MAX_BYTES : CALL_STORELESS_MAX_BYTES)) {
        AUTO(buffer_clear) Buffer text = {0};
        base64_append(&text, data.bytes);
        add(reply, "data", json_pack("{ss}", "base64", buffer_bytes(&text).data));
        return 0;
    }
    Blob blob;
    int r = blob_store_put_file(services->blob_store, fd, &blob, error);
    if (r == 0)
        add(reply, "data", json_pack("{ss}", "blob", blob.digest));
    return r;
}

static int add_folder(VisitReply *reply, Bytes entries, Error *error) {
    AUTO(close) int tar = visit_make_file(reply->visit, error);
    TransferReport report = {json_array(), reply->hasher};
    add(reply, "skipped_files", report.skipped);
    int r = tar < 0 ? tar : transfer_to_tar(entries, reply->secrets, tar, report, error);
    return r < 0 ? r : add_data(reply, tar, error);
}

static void deliver_data(VisitReply *reply) {
    const Visit *visit = reply->visit;
    AUTO(mapping_clear) Mapping data = {0};
    Error error;
    int r =
        mapping_open(&data, visit->data_fd) < 0 ? error_errno(&error, "cannot read it back") : 0;
    if (r == 0 && visit->call.kind == CALL_DOWNLOAD) {
        r = add_folder(reply, data.bytes, &error);
    } else if (r == 0 && transfer_holds_secret(reply->secrets, data.bytes)) {
        fail_on_file(reply, visit->call.path, EACCES, "It holds a secret, so it is withheld");
    } else if (r == 0) {
        hasher_add(reply->hasher, data.bytes.data, data.bytes.size);
        add(reply, "mode", json_integer(visit->end.mode & 0777));
        r = add_data(reply, visit->data_fd, &error);
    }
    if (r == -EBADMSG || r == -EFBIG)
        fail_on_file(reply, visit->call.path, -r, error.text);
    else if (r < 0)
        SET(reply, STATUS_ERROR, "blob_store_failed", "%s: %s.", visit->call.path, error.text);
}

static void save(VisitReply *reply) {
    Blob image;
    Error error;
    int r = visit_save(reply->visit, &image, &error);
    bool is_refused =
        r == -EACCES || r == -EFBIG || r == -EBADMSG || r == -ENOENT || r == -ETIMEDOUT;
    if (r == 0)
        add(reply, "digest", json_string(image.digest));
    else if (r == -ECANCELED)
        SET(reply, STATUS_CANCELLED, "cancelled", "The call was cancelled.");
    else
        SET(reply, is_refused ? STATUS_REJECTED : STATUS_ERROR,
            is_refused ? "cannot_save" : "blob_store_failed", "Nothing was saved: %s.",
            mask_copy(reply->secrets, bytes_of(error.text), reply->arena).data);
}

static void judge(VisitReply *reply) {
    const Visit *visit = reply->visit;
    if (!visit->has_ended)
        take_answer(reply);
    else if (visit->end.failed_stage)
        judge_failed_start(reply);
    else
        judge_wait_status(reply, visit->end.wait_status);
    if (visit->stop)
        judge_stop(reply);
    if (visit_is_on_files(visit))
        reply->run.out = reply->run.err = (Stream){0};
    add_evidence(reply);
    if (visit->call.kind == CALL_PYTHON && visit->has_ended && !visit->end.failed_stage) {
        reply->run.message =
            arena_printf(reply->arena, "%s The interpreter has ended, and its variables are lost.",
                         reply->run.message);
        add(reply, "interpreter_lost", json_true());
    }
    if (visit->data_fd >= 0 && reply->run.status == STATUS_OK)
        (visit->call.kind == CALL_SAVE ? save : deliver_data)(reply);
}

json_t *visit_conclude(Visit *visit, const RunResult *ending) {
    Premises *premises = visit->premises;
    json_auto_t *extra = json_pack("{sI}", "number", (json_int_t)visit->index + 1);
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    VisitReply reply = {visit, &visit->arena, premises->context->plan->secrets, .extra = extra,
                        .hasher = hasher};
    RunResult *run = &reply.run;
    output_finish(&visit->output, reply.arena, run);
    if (visit->output.trickle)
        trickle_finish(&visit->trickle);
    run->wall_ms = clock_steady_ms() - visit->started_ms;
    if (ending)
        SET(&reply, ending->status, ending->reason, "%s", ending->message);
    else
        judge(&reply);

    hasher_add(hasher, sha256_of(run->out.kept).hex, sizeof(Sha256));
    hasher_add(hasher, sha256_of(run->err.kept).hex, sizeof(Sha256));
    if (visit->call.interactive && visit->input_size > 0)
        journal_add_input(&premises->journal, visit->index, visit->input_fd,
                          (size_t)visit->input_size);
    Sha256 hash = hasher_finish(hasher);
    journal_end(&premises->journal, visit->index, run, reply.value, hash.hex);
    add(&reply, "output_sha256", json_string(hash.hex));
    if (visit->call.stream) { /* The caller has had it. */
        run->out = (Stream){{0}, run->out.total_bytes, visit->trickle.has_omitted[0]};
        run->err = (Stream){{0}, run->err.total_bytes, visit->trickle.has_omitted[1]};
    }
    json_t *json = call_reply_of(run);
    json_object_update(json, extra);
    return json;
}
