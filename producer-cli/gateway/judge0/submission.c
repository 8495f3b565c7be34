#include "producer-cli/gateway/judge0/submission.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "producer-cli/gateway/judge0/zip.h"

#define invalid(...) error_set(error, -EINVAL, __VA_ARGS__)
#define SCRIPTS "scripts"

enum { OPTION_MAX_BYTES = 512 };

/* The ids of CE 1.13 and 1.14, then those of Extra CE. The image decides the versions. */
const Judge0Language judge0_languages[] = {
    {46, "Bash", "bash"},
    {48, "C (GCC)", "c", true},
    {49, "C (GCC)", "c", true},
    {50, "C (GCC)", "c", true},
    {75, "C (GCC)", "c", true},
    {103, "C (GCC)", "c", true},
    {52, "C++ (GCC)", "cpp", true},
    {53, "C++ (GCC)", "cpp", true},
    {54, "C++ (GCC)", "cpp", true},
    {76, "C++ (GCC)", "cpp", true},
    {105, "C++ (GCC)", "cpp", true},
    {60, "Go", "go", true},
    {107, "Go", "go", true},
    {62, "Java (OpenJDK)", "java", true},
    {91, "Java (OpenJDK)", "java", true},
    {63, "JavaScript (Node.js)", "javascript"},
    {102, "JavaScript (Node.js)", "javascript"},
    {71, "Python (3)", "python"},
    {113, "Python (3)", "python"},
    {73, "Rust", "rust", true},
    {108, "Rust", "rust", true},
    {74, "TypeScript", "typescript", true},
    {101, "TypeScript", "typescript", true},
    {89, "Multi-file program", SCRIPTS, true},
    {1, "C (GCC)", "c", true},
    {2, "C++ (GCC)", "cpp", true},
    {4, "Java (OpenJDK)", "java", true},
    {10, "Python (3)", "python"},
    {33, "Python (3)", "python"},
    {0},
};

const Judge0Language *judge0_language(json_int_t id) {
    for (const Judge0Language *language = judge0_languages; language->id; language++)
        if (language->id == id)
            return language;
    return NULL;
}

/* The defaults are Judge0's. The ceilings are higher than its own, and a worker has its own too. */
static const struct Judge0Limit {
    const char *name;
    double fallback, least, most;
    bool is_time;
} limits[] = {
    {"cpu_time_limit", 5, 0.001, 3600, true},      {"cpu_extra_time", 1, 0, 3600, true},
    {"wall_time_limit", 10, 0.001, 7200, true},    {"memory_limit", 128000, 2048, 8388608},
    {"stack_limit", 64000, 1024, 8388608},         {"max_file_size", 1024, 1, 8192},
    {"max_processes_and_or_threads", 60, 1, 4096}, {"number_of_runs", 1, 1, 20},
};

/* Each is false, and cannot be made true. */
static const char *const switches[] = {"redirect_stderr_to_stdout", "enable_network",
                                       "enable_per_process_and_thread_time_limit",
                                       "enable_per_process_and_thread_memory_limit"};

static const char *const others[] = {"language_id",     "source_code",           "stdin",
                                     "expected_output", "additional_files",      "compiler_options",
                                     "callback_url",    "command_line_arguments"};

static json_t *number_json(const struct Judge0Limit *limit, double value) {
    return limit->is_time ? json_real(value) : json_integer((json_int_t)value);
}

json_t *submission_config(void) {
    json_t *config = json_object();
    for (const struct Judge0Limit *limit = limits; limit < limits + COUNT_OF(limits); limit++) {
        AUTO(free) char *ceiling = xasprintf("max_%s", limit->name);
        json_object_set_new(config, limit->name, number_json(limit, limit->fallback));
        json_object_set_new(config, ceiling, number_json(limit, limit->most));
    }
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        AUTO(free) char *permission = xasprintf("allow_%s", switches[i]);
        json_object_set_new(config, switches[i], json_false());
        if (text_starts_with(switches[i], "enable_"))
            json_object_set_new(config, permission, json_false());
    }
    return config;
}

static json_t *given(const json_t *json, const char *name) {
    json_t *value = json_object_get(json, name);
    return json_is_null(value) ? NULL : value;
}

/* Judge0 takes numbers in strings too. */
static double number_of(const json_t *value) {
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    if (json_is_string(value) && number_parse(json_string_value(value), &number, NULL) < 0)
        return NAN;
    return number;
}

static int check_names(json_t *json, Error *error) {
    const char *name;
    const json_t *value;
    json_object_foreach (json, name, value) {
        bool is_known = strings_contain((Strings){(const char **)others, COUNT_OF(others)}, name);
        for (size_t i = 0; i < COUNT_OF(limits); i++)
            is_known |= text_equal(limits[i].name, name);
        if (!strings_contain((Strings){(const char **)switches, COUNT_OF(switches)}, name)) {
            if (!is_known && !json_is_null(value))
                return invalid("%.100s: is not a field of a submission", name);
        } else if (!json_is_null(value) && !json_is_false(value) &&
                   !text_equal(json_string_value(value), "false")) {
            return invalid("%s: is not supported by Mayfly", name);
        }
    }
    return 0;
}

static int read_limits(const json_t *json, json_t *options, Error *error) {
    for (const struct Judge0Limit *limit = limits; limit < limits + COUNT_OF(limits); limit++) {
        const json_t *value = given(json, limit->name);
        double number = value ? number_of(value) : limit->fallback;
        if (!(number >= limit->least && number <= limit->most))
            return invalid("%s: must be a number from %g to %.0f", limit->name, limit->least,
                           limit->most);
        json_object_set_new(options, limit->name, number_json(limit, number));
    }
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        json_object_set_new(options, switches[i], json_false());
    return 0;
}

/* Leaves `out` absent if the field is. */
static int read_data(const json_t *json, const char *name, bool base64, Arena *arena, Bytes *out,
                     Error *error) {
    const json_t *value = given(json, name);
    AUTO(buffer_clear) Buffer made = {0};
    Bytes text = {json_string_value(value), json_string_length(value)};
    if (json_is_number(value) || json_exact_number(value)) {
        text_append_json(&made, value, JSON_ENCODE_ANY);
        *out = arena_bytes(arena, buffer_bytes(&made));
        return 0;
    }
    if (value && !text.data)
        return invalid("%s: must be a string", name);
    if (value && base64 && base64_decode(&made, text) < 0)
        return invalid("%s: is not base64", name);
    *out = arena_bytes(arena, value && base64 ? buffer_bytes(&made) : text);
    return 0;
}

/* Splits at spaces as a shell would, and refuses what only a shell could do. */
static bool split_words(const char *text, Arena *arena, Strings *words) {
    while (*(text += strspn(text, " \t\r\n"))) {
        AUTO(buffer_clear) Buffer word = {0};
        char quote = 0;
        for (; *text && (quote || !strchr(" \t\r\n", *text)); text++) {
            if (quote ? *text == quote : *text == '\'' || *text == '"')
                quote = (char)(quote ? 0 : *text);
            else if (*text == '\\' && text[1] &&
                     (!quote || (quote == '"' && strchr("\"\\$`", text[1]))))
                buffer_append(&word, ++text, 1);
            else if (quote != '\'' && strchr(quote ? "$`" : "$`&;<>|*", *text))
                return false;
            else
                buffer_append(&word, text, 1);
        }
        if (quote)
            return false;
        *LIST_ADD(arena, words) = arena_bytes(arena, buffer_bytes(&word)).data;
    }
    return true;
}

static int read_option(const json_t *json, const char *name, Job *job, Strings *words,
                       json_t *options, Error *error) {
    Bytes text = {0};
    if (read_data(json, name, false, &job->arena, &text, error) < 0)
        return -EINVAL;
    if (text.data && (text.size > OPTION_MAX_BYTES || strlen(text.data) != text.size))
        return invalid("%s: must be text of at most %d bytes", name, OPTION_MAX_BYTES);
    if (text.data && words && !split_words(text.data, &job->arena, words))
        return invalid("%s: no shell reads it, so close each quote, and put $ ` & ; < > | * in "
                       "single quotes",
                       name);
    json_object_set_new(options, name, text.size ? json_string(text.data) : json_null());
    return 0;
}

static int read_program(const json_t *json, bool base64, Job *job, Error *error) {
    Bytes zip = {0};
    if (read_data(json, "source_code", base64, &job->arena, &job->code, error) < 0 ||
        read_data(json, "additional_files", true, &job->arena, &zip, error) < 0)
        return -EINVAL;
    if (zip.size && zip_add_files(zip, job, error) < 0)
        return error_wrap(error, -EINVAL, "additional_files");
    if (!text_equal(job->language, SCRIPTS)) {
        if (!job->code.size)
            return invalid("source_code: can't be blank");
        return utf8_is_valid(job->code) ? 0 : invalid("source_code: is not UTF-8");
    }
    if (job->code.size)
        return invalid("source_code: must be blank for a multi-file program");
    job->code = bytes_of("");
    FOR_EACH (file, job->files)
        if (text_equal(file->path, "run") || text_equal(file->path, "run.sh"))
            return 0;
    return invalid("additional_files: a multi-file program needs the script run or run.sh");
}

static MaybeLong limit_of(const json_t *options, const char *name, int64_t unit) {
    return some_long(
        (int64_t)ceil(json_number_value(json_object_get(options, name)) * (double)unit));
}

static void apply_limits(const json_t *json, const json_t *options, Job *job) {
    Limits *ours = &job->limits;
    ours->cpu_time_ms = limit_of(options, "cpu_time_limit", 1000);
    ours->timeout_ms = limit_of(options, "wall_time_limit", 1000);
    ours->memory_bytes = limit_of(options, "memory_limit", KIB);
    ours->stack_bytes = limit_of(options, "stack_limit", KIB);
    ours->output_bytes = limit_of(options, "max_file_size", KIB);
    ours->processes = limit_of(options, "max_processes_and_or_threads", 1);
    /* A jail bounds its files together, and the inputs are among them. */
    if (given(json, "max_file_size") && !text_equal(job->language, SCRIPTS)) {
        ours->scratch_bytes =
            some_long(ours->output_bytes.value + (int64_t)job->code.size + 64 * KIB);
        FOR_EACH (file, job->files)
            ours->scratch_bytes.value += (int64_t)file->content.bytes.size + 8 * KIB;
    }
}

static const char *new_token(Arena *arena) {
    RandomId id = random_id();
    return arena_printf(arena, "%.8s-%.4s-4%.3s-a%.3s-%.12s", id.hex, id.hex + 8, id.hex + 13,
                        id.hex + 17, id.hex + 20);
}

int submission_to_job(json_t *json, bool base64, Job **out, Error *error) {
    if (!json_is_object(json))
        return invalid("submission: must be an object");
    double id = number_of(given(json, "language_id"));
    const Judge0Language *language =
        id >= 1 && id < 1000 && id == floor(id) ? judge0_language((json_int_t)id) : NULL;
    if (!language)
        return given(json, "language_id")
                   ? invalid("language_id: language with id %g doesn't exist; see /languages", id)
                   : invalid("language_id: can't be blank");
    AUTO(job_free) Job *job = job_new();
    Arena *arena = &job->arena;
    json_auto_t *options = json_pack("{si sI}", "language_id", language->id, "created_ms",
                                     (json_int_t)clock_epoch_ms());
    JobCase run = {0};
    job->language = language->ours;
    if (check_names(json, error) < 0 || read_limits(json, options, error) < 0 ||
        read_program(json, base64, job, error) < 0 ||
        read_data(json, "stdin", base64, arena, &job->input.bytes, error) < 0 ||
        read_data(json, "expected_output", base64, arena, &run.expected_stdout.bytes, error) < 0 ||
        read_option(json, "compiler_options", job, &job->build_args, options, error) < 0 ||
        read_option(json, "command_line_arguments", job, &job->args, options, error) < 0 ||
        read_option(json, "callback_url", job, NULL, options, error) < 0)
        return -EINVAL;
    if (job->build_args.count && (!language->is_compiled || text_equal(job->language, SCRIPTS)))
        return invalid("compiler_options: this language has no compiler to give them to");
    apply_limits(json, options, job);
    int64_t runs = limit_of(options, "number_of_runs", 1).value;
    for (int64_t i = 0; i < runs && (runs > 1 || run.expected_stdout.bytes.data); i++)
        *LIST_ADD(arena, &job->cases) = run;
    job->compare = COMPARE_LINES;
    job->stop_on_failure = job->scratch_exec = true;
    job->id = new_token(arena);
    job->batch = JUDGE0_BATCH;
    AUTO(free) char *label = json_dumps(options, JSON_COMPACT);
    *LIST_ADD(arena, &job->labels) = (Pair){JUDGE0_LABEL, arena_text(arena, label)};
    if (job_validate(job, error) < 0)
        return error_wrap(error, -EINVAL,
                          text_starts_with(error->text, "files") ? "additional_files"
                                                                 : "submission");
    *out = TAKE(job);
    return 0;
}
