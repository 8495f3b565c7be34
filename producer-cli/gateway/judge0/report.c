#include "producer-cli/gateway/judge0/report.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "common/base/text.h"
#include "producer-cli/gateway/judge0/submission.h"

#define ALL_FIELDS                                                                                 \
    JUDGE0_DEFAULT_FIELDS                                                                          \
    ",status_id,exit_code,exit_signal,wall_time,created_at,finished_at,source_code,stdin,"         \
    "expected_output,language_id,language,compiler_options,command_line_arguments,callback_url,"   \
    "cpu_time_limit,cpu_extra_time,wall_time_limit,memory_limit,stack_limit,max_file_size,"        \
    "max_processes_and_or_threads,number_of_runs,redirect_stderr_to_stdout,enable_network,"        \
    "enable_per_process_and_thread_time_limit,enable_per_process_and_thread_memory_limit"

enum {
    IN_QUEUE = 1,
    ACCEPTED = 3,
    WRONG_ANSWER,
    TIME_LIMIT_EXCEEDED,
    COMPILATION_ERROR,
    ERROR_SIGSEGV,
    ERROR_SIGXFSZ,
    ERROR_SIGFPE,
    ERROR_SIGABRT,
    ERROR_NZEC,
    ERROR_OTHER,
    INTERNAL_ERROR,
};

static const char *const descriptions[] = {
    "In Queue",
    "Processing",
    "Accepted",
    "Wrong Answer",
    "Time Limit Exceeded",
    "Compilation Error",
    "Runtime Error (SIGSEGV)",
    "Runtime Error (SIGXFSZ)",
    "Runtime Error (SIGFPE)",
    "Runtime Error (SIGABRT)",
    "Runtime Error (NZEC)",
    "Runtime Error (Other)",
    "Internal Error",
    "Exec Format Error",
};

static json_t *status_json(int id) {
    return json_pack("{si ss}", "id", id, "description", descriptions[id - 1]);
}

json_t *judge0_statuses(void) {
    json_t *all = json_array();
    for (int id = 1; id <= (int)COUNT_OF(descriptions); id++)
        json_array_append_new(all, status_json(id));
    return all;
}

static int status_of(const RunResult *run, bool is_compiled) {
    int64_t signal = long_or(run->signal, 0);
    if (!status_is_verdict(run->status))
        return INTERNAL_ERROR;
    if (run->status == STATUS_BUILD_FAILED) /* An interpreter finds a syntax error as it runs. */
        return is_compiled ? COMPILATION_ERROR : ERROR_NZEC;
    if (run->out.truncated || run->err.truncated || strings_contain(run->limits_hit, "scratch"))
        return ERROR_SIGXFSZ;
    switch (run->status) {
    case STATUS_OK:
        return ACCEPTED;
    case STATUS_WRONG_ANSWER:
        return WRONG_ANSWER;
    case STATUS_TIMEOUT:
    case STATUS_CPU_LIMIT:
        return TIME_LIMIT_EXCEEDED;
    case STATUS_SIGNALED:
        return signal == SIGSEGV   ? ERROR_SIGSEGV
               : signal == SIGXFSZ ? ERROR_SIGXFSZ
               : signal == SIGFPE  ? ERROR_SIGFPE
               : signal == SIGABRT ? ERROR_SIGABRT
                                   : ERROR_OTHER;
    default:
        return ERROR_NZEC;
    }
}

/* A field that holds data is false if it cannot be shown. */
static void set_data(json_t *report, const char *name, Bytes data, bool base64) {
    AUTO(buffer_clear) Buffer text = {0};
    if (base64 && data.size) {
        base64_append(&text, data);
        data = buffer_bytes(&text);
    }
    json_object_set_new(report, name,
                        !data.size            ? json_null()
                        : utf8_is_valid(data) ? json_stringn_nocheck(data.data, data.size)
                                              : json_false());
}

static json_t *moment_json(int64_t epoch_ms) {
    char text[32];
    time_t seconds = epoch_ms / 1000;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &(struct tm){0}));
    return json_sprintf("%s.%03dZ", text, (int)(epoch_ms % 1000));
}

static json_t *maybe_json(MaybeLong value) {
    return value.set ? json_integer(value.value) : json_null();
}

static void add_measures(json_t *report, const Result *result) {
    const RunResult *run = &result->run;
    size_t runs = 0;
    FOR_EACH (each, result->cases)
        runs += each->status != STATUS_SKIPPED;
    double divisor = 1000.0 * (double)MAX(runs, 1);
    json_object_update_new(
        report,
        json_pack("{so so sI so so}", "time", json_sprintf("%.3f", (double)run->cpu_ms / divisor),
                  "wall_time", json_sprintf("%.3f", (double)run->wall_ms / divisor), "memory",
                  (json_int_t)(run->peak_memory_bytes / KIB), "exit_code",
                  maybe_json(run->exit_code), "exit_signal", maybe_json(run->signal)));
}

static void add_inputs(json_t *report, const Job *job, bool base64) {
    set_data(report, "source_code", job->code, base64);
    set_data(report, "stdin", job->input.bytes, base64);
    if (job->cases.count)
        set_data(report, "expected_output", job->cases.items->expected_stdout.bytes, base64);
}

/* Returns the status. */
static int add_end(json_t *report, const Audit *audit, bool base64) {
    const Result *result = audit->result;
    const RunResult *run = &result->run;
    json_auto_t *options = json_loads(pairs_find(result->labels, JUDGE0_LABEL) ?: "", 0, NULL);
    json_object_update(report, options);
    const Judge0Language *language =
        judge0_language(json_integer_value(json_object_get(options, "language_id")));
    int status = status_of(run, language && language->is_compiled);
    if (language)
        json_object_set_new(report, "language",
                            json_pack("{si ss}", "id", language->id, "name", language->name));
    if (audit->job)
        add_inputs(report, audit->job, base64);
    json_object_set_new(report, "created_at",
                        moment_json(json_integer_value(json_object_get(options, "created_ms"))));
    json_object_set_new(report, "finished_at", moment_json(audit->finished_ms.value));
    AUTO(buffer_clear) Buffer compiler = {0};
    if (result->build) {
        buffer_append(&compiler, result->build->out.kept.data, result->build->out.kept.size);
        buffer_append(&compiler, result->build->err.kept.data, result->build->err.kept.size);
    }
    bool is_syntax = run->status == STATUS_BUILD_FAILED && status == ERROR_NZEC;
    set_data(report, "stdout", run->out.kept, base64);
    set_data(report, "stderr", run->err.kept, base64);
    set_data(report, is_syntax && compiler.size ? "stderr" : "compile_output",
             buffer_bytes(&compiler), base64);
    /* Mayfly's words on a wrong answer quote the expected output, which Judge0 would not show. */
    if (status != ACCEPTED && status != WRONG_ANSWER && run->status != STATUS_WRONG_ANSWER)
        set_data(report, "message", bytes_of(run->message), base64);
    if (status != COMPILATION_ERROR && status != INTERNAL_ERROR)
        add_measures(report, result);
    if (is_syntax)
        json_object_set_new(report, "exit_code", json_integer(1));
    return status;
}

int report_check_fields(const char *fields, Error *error) {
    AUTO(free) char *copy = xstrdup(fields);
    for (char *rest = copy, *name; (name = strsep(&rest, ", "));) {
        AUTO(free) char *wrapped = xasprintf(",%s,", name);
        if (*name && !strstr(",*," ALL_FIELDS ",", wrapped))
            return error_set(error, -EINVAL, "invalid fields: [%.100s]", name);
    }
    return 0;
}

json_t *report_submission(const char *token, const Audit *audit, const char *fields, bool base64) {
    json_auto_t *all = json_pack("{ss}", "token", token);
    int status = audit ? add_end(all, audit, base64) : IN_QUEUE;
    json_object_set_new(all, "status", status_json(status));
    json_object_set_new(all, "status_id", json_integer(status));

    json_auto_t *report = json_object();
    /* A client that copies each field must not lose its inputs to nulls while it polls. */
    AUTO(free)
    char *names = xstrdup(!strchr(fields, '*') ? fields
                          : audit              ? ALL_FIELDS
                                               : JUDGE0_DEFAULT_FIELDS ",status_id,finished_at");
    for (char *rest = names, *name; (name = strsep(&rest, ", "));) {
        json_t *value = json_object_get(all, name);
        if (json_is_false(value) && !text_starts_with(name, "enable_") &&
            !text_starts_with(name, "redirect_"))
            return NULL;
        if (*name)
            json_object_set(report, name, value ? value : json_null());
    }
    return json_incref(report);
}
