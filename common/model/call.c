#include "common/model/call.h"

#include <stdarg.h>
#include <string.h>

#include "common/base/text.h"
#include "common/model/shape.h"

#define invalid(...) error_set(error, -EINVAL, __VA_ARGS__)

enum { CALL_PATH_MAX_BYTES = 4000, CALL_WORDS_MAX_BYTES = 2 << 20, TERMINAL_MAX_CELLS = 10000 };

/* The fields that each kind needs one of, and those that it may have besides. */
static const struct CallForm {
    const char *needs, *others;
} forms[] = {
    [CALL_EXEC] = {" command argv ",
                   " data cwd env user timeout limit stream interactive terminal rows columns "},
    [CALL_PYTHON] = {" code ", " timeout limit stream "},
    [CALL_READ] = {" path ", " user timeout limit "},
    [CALL_WRITE] = {" path ", " name data mode user timeout "},
    [CALL_UPLOAD] = {" path ", " name data user timeout "},
    [CALL_DOWNLOAD] = {" path ", " user timeout limit "},
    [CALL_SAVE] = {"", ""},
};

static int check_form(const EpisodeCall *call, Error *error) {
    const struct CallForm *form = &forms[call->kind];
    size_t needed = 0;
    for (const Field *field = call_shape.fields + 1; field->name; field++) {
        if (shape_is_default(field->shape, (const char *)call + field->offset))
            continue;
        AUTO(free) char *word = xasprintf(" %s ", field_json_name(field));
        if (strstr(form->needs, word))
            needed++;
        else if (!strstr(form->others, word))
            return invalid("%s: does not go with %s", field_json_name(field),
                           call_kind_name(call->kind));
    }
    if (call->kind == CALL_EXEC && needed != 1)
        return invalid("command: give either a command for a shell, or argv");
    if (*form->needs && needed == 0)
        return invalid("%.4s: is missing", form->needs + 1);
    return 0;
}

static int check_words(const EpisodeCall *call, Error *error) {
    size_t size = call->code.size + bytes_of(call->command).size;
    FOR_EACH (word, call->argv)
        size += strlen(*word) + sizeof *word;
    FOR_EACH (variable, call->env) {
        if (!*variable->name || strchr(variable->name, '='))
            return invalid("env: \"%.80s\" is not a variable's name", variable->name);
        size += strlen(variable->name) + strlen(variable->value) + sizeof *variable;
    }
    if (size > CALL_WORDS_MAX_BYTES)
        return invalid("command: with its variables it is over %s; write the text to a file",
                       size_text(CALL_WORDS_MAX_BYTES).text);
    const Pair names[] = {
        {"path", call->path}, {"name", call->name}, {"cwd", call->cwd}, {"user", call->user}};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].value && (!*names[i].value || strlen(names[i].value) > CALL_PATH_MAX_BYTES))
            return invalid("%s: must have from 1 to %d bytes", names[i].name, CALL_PATH_MAX_BYTES);
    return 0;
}

static bool lies_outside(MaybeLong number, int64_t least, int64_t most) {
    return number.set && (number.value < least || number.value > most);
}

int call_from_json(const json_t *json, Arena *arena, EpisodeCall *call, Error *error) {
    if (shape_from_json(&call_shape, json, call, arena, error) < 0 || check_form(call, error) < 0 ||
        check_words(call, error) < 0)
        return -EINVAL;
    if (lies_outside(call->timeout_ms, 1, INT64_MAX))
        return invalid("timeout: must be more than 0");
    if (lies_outside(call->limit_bytes, 1, CALL_DATA_MAX_BYTES))
        return invalid("limit: must be from 1 byte to %s", size_text(CALL_DATA_MAX_BYTES).text);
    if (lies_outside(call->mode, 0, 0777))
        return invalid("mode: must be from 0 to 511, which is 0777");
    if (lies_outside(call->rows, 1, TERMINAL_MAX_CELLS) ||
        lies_outside(call->columns, 1, TERMINAL_MAX_CELLS))
        return invalid("rows: a terminal has from 1 to %d rows and columns", TERMINAL_MAX_CELLS);
    if (call->interactive && content_is_set(call->data))
        return invalid("data: an interactive call gets its stdin while it runs");
    if (call->data.blob && !digest_hex(call->data.blob))
        return invalid("data: \"%.80s\" is not a digest", call->data.blob);
    return 0;
}

json_t *call_to_json(const EpisodeCall *call) {
    json_t *json = shape_to_json(&call_shape, call, true);
    json_object_set_new(json, "kind", json_string(call_kind_name(call->kind)));
    return json;
}

char *call_record_line(const CallRecord *record, size_t index) {
    json_auto_t *line =
        json_pack("[Io]", (json_int_t)index, shape_to_json(&call_record_shape, record, true));
    return json_dumps(line, JSON_COMPACT);
}

void call_records_take_line(CallRecords *records, Bytes line, Arena *arena) {
    json_auto_t *json = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
    size_t index = (size_t)json_integer_value(json_array_get(json, 0));
    CallRecord record = {0};
    if (!json_array_get(json, 1) || index > records->count ||
        shape_from_json(&call_record_shape, json_array_get(json, 1), &record, arena, &(Error){0}) <
            0)
        return;
    *(index == records->count ? LIST_ADD(arena, records) : &records->items[index]) = record;
}

json_t *call_reply_of(const RunResult *run) {
    json_t *reply = shape_to_json(&run_shape, run, false);
    static const char *const of_cases[] = {"name", "score", "checker_message", "returned"};
    for (size_t i = 0; i < COUNT_OF(of_cases); i++)
        json_object_del(reply, of_cases[i]);
    return reply;
}

json_t *call_reply_new(Status status, const char *reason, const char *format, ...) {
    char message[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return call_reply_of(&(RunResult){status, status_fault(status), reason, message});
}

json_t *call_reply_unknown(const char *address) {
    return call_reply_new(STATUS_REJECTED, "unknown_episode",
                          "No episode is open under the id %s; 'mayfly ps' lists those that are.",
                          address);
}

json_t *call_reply_lost(const char *address) {
    return call_reply_new(STATUS_ERROR, "episode_lost",
                          "Episode %s was lost with its worker, which died or was stopped.",
                          address);
}

const char *address_of(const char *scope, const char *id, Arena *arena) {
    return scope ? arena_printf(arena, "%s/%s", scope, id) : arena_text(arena, id);
}

const char *job_address(const Job *job, Arena *arena) {
    return address_of(job->episode ? job->tenant : job->batch ?: "", job->id, arena);
}
