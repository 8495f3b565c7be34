/*
 * mayfly pipe: this machine's jail, for the Python client's local mode. Each line of stdin is one
 * of
 *
 *   {"schema": TEXT}                      first: the Avro schema in which the jobs are written
 *   {"job": BASE64, "may_repeat": BOOL}   a job with a batch and an id that no waiting job has
 *   {"cancel": BATCH, "id": ID or null}
 *   {"part": BATCH, "first_id": ID, "count": N, "sent": BOOL}
 *   {"key": KEY, "to": ID, "call": CALL}   a message to an episode
 *
 * and each line of stdout is a job's result, or an episode's message with its key.
 */
#include <signal.h>

#include "common/avro/codec.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/calls/dialer.h"
#include "producer-cli/client/client.h"
#include "producer-cli/client/host/json_lines.h"
#include "producer-cli/client/records/repeat.h"
#include "producer-cli/commands/frame/command.h"

typedef struct JobPipe {
    Client *client;
    Dialer *dialer;
    JsonLines *lines;
    Schema *writer;
    LocalVerdicts verdicts;
    Error failure; /* Empty until there is one, which ends the command. */
} JobPipe;

static void on_answer(void *context, Result *taken, const char *failure) {
    JobPipe *self = context;
    AUTO(result_free) Result *result = taken;
    if (failure)
        error_set(&self->failure, 0, "%s", failure);
    if (!result)
        return;
    json_auto_t *json = result_to_json(result);
    json_lines_write(self->lines, json);
    local_verdicts_note(result, &self->verdicts, &self->failure);
}

static int take_job(JobPipe *self, const char *base64, bool may_repeat, Error *error) {
    AUTO(buffer_clear) Buffer avro = {0};
    if (!self->writer || base64_decode(&avro, bytes_of(base64)) < 0)
        return error_set(error, -EINVAL, "a job must be in base64, and follow the schema");
    AUTO(job_free) Job *job = NULL;
    Result *answer = NULL;
    int r = job_decode(self->writer, buffer_bytes(&avro), &job, error);
    if (!job)
        return r;
    if (r < 0 || (r = job_prepare(job, self->verdicts.settings, error)) < 0) {
        answer = result_new(job);
        result_set(answer, STATUS_REJECTED, r == -EMSGSIZE ? "job_too_large" : "invalid_job", "%s",
                   error->text);
    } else if (may_repeat &&
               (r = local_verdicts_answer(&self->verdicts, job, &answer, error)) < 0) {
        return r;
    }
    if (answer)
        on_answer(self, answer, NULL);
    else
        client_run(self->client, TAKE(job), on_answer, self);
    return 0;
}

static void on_called(void *context, json_t *message) {
    json_lines_write(((JobPipe *)context)->lines, message);
}

static int take_message(JobPipe *self, json_t *message, Error *error) {
    const char *text;
    const char *id;
    json_int_t count;
    int flag;
    if (json_unpack(message, "{ss,sb}", "job", &text, "may_repeat", &flag) == 0)
        return take_job(self, text, flag, error);
    if (!self->writer && json_unpack(message, "{ss}", "schema", &text) == 0)
        return schema_parse(bytes_of(text), &self->writer, error);
    if (json_unpack(message, "{ss,ss}", "to", &text, "key", &id) == 0)
        dialer_call(self->dialer, json_incref(message), DIAL_ONCE, on_called, self);
    else if (json_unpack(message, "{ss}", "cancel", &text) == 0)
        client_cancel(self->client, text, json_string_value(json_object_get(message, "id")),
                      on_answer, self);
    else if (json_unpack(message, "{ss,ss,sI,sb}", "part", &text, "first_id", &id, "count", &count,
                         "sent", &flag) == 0)
        client_declare(self->client, &(ManifestPart){text, id, (size_t)count, flag}, on_answer,
                       self);
    else
        return error_set(error, -EINVAL, "a line is not one that the Python client writes");
    return 0;
}

static void on_line(void *context, Bytes line) {
    JobPipe *self = context;
    json_auto_t *message = text_has_few_json_parts(line)
                               ? json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL)
                               : NULL;
    Error error;
    if (!self->failure.text[0] && take_message(self, message, &error) < 0)
        self->failure = error;
}

static int serve(Call *call, Error *error) {
    /* A terminal's Ctrl-C is for the program that started us, which may well carry on. */
    signal(SIGINT, SIG_IGN);
    call->settings->url = NULL;
    JobPipe self = {.verdicts = {call->settings}};
    int r = client_open(&self.client, call->settings, (ClientOptions){.local = true}, error);
    if (r < 0)
        return r;
    self.dialer = dialer_new(call->settings, true, client_loop(self.client));
    self.lines = json_lines_new(client_loop(self.client), on_line, &self);
    while (json_lines_is_open(self.lines) && !self.failure.text[0])
        client_turn(self.client);
    json_lines_free(self.lines);
    dialer_free(self.dialer);
    client_close(self.client);
    local_verdicts_clear(&self.verdicts);
    if (self.writer)
        schema_free(self.writer);
    return self.failure.text[0] ? error_set(error, -EIO, "%s", self.failure.text) : 0;
}

const Command command_pipe = {
    .name = "pipe",
    .operands = "",
    .summary = "Serve the Python client's local mode, on stdin and stdout",
    .details = "Client(local=True) starts this by itself. When stdin ends, it\n"
               "cancels the jobs that are left.",
    .example = "sudo mayfly pipe --slots 4",
    .run = serve,
};
