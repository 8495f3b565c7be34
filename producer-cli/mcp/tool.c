#include "producer-cli/mcp/tool.h"

#include <string.h>
#include <sys/param.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/mcp/content.h"
#include "producer-cli/mcp/terms.h"
#include "worker/run/plan/plan.h"

#define PLOTS_MODULE "_mayfly_plots"
/* All that a run prints lands in the model's context. */
#define DEFAULT_OUTPUT_LIMIT "16k"

extern const char mcp_plots_backend[];

struct Tool {
    json_t *template; /* Without the files. */
    json_t *inputs;   /* The operator's files. */
    Limits limits;    /* The template's. */
    LargeData large;
    unsigned long calls;
    char *snapshot;
    json_t *images;       /* From path to SHA-256, for those in the snapshot. */
    json_t *input_images; /* The same, for a conversation's start. */
};

static const struct Argument {
    const char *name;
    const char *type;
    const char *description;
} tool_arguments[] = {
    {"code", "string", "The whole program."},
    {"language", "string", "python (the default), bash, sh, javascript, c, cpp, java, go or rust."},
    {"stdin", "string", "The program's standard input."},
    {"files", "object", "Text files to write first, from relative path to content."},
    {"reset", "boolean", "Discard the files and changes of earlier calls first."},
};

/* The object at `key`, which is added if it is absent. */
static json_t *section(json_t *job, const char *key) {
    if (!json_object_get(job, key))
        json_object_set_new(job, key, json_object());
    return json_object_get(job, key);
}

static void set_default(json_t *object, const char *key, const char *text) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_string(text));
}

/* Makes the inputs copies, up to a quarter of the room. The others are mounted, and read-only. */
static void offer_copies(Tool *tool, const Job *trial) {
    size_t room =
        (size_t)MIN(long_or(trial->limits.scratch_bytes, plan_run_defaults.scratch_bytes.value),
                    long_or(trial->limits.memory_bytes, plan_run_defaults.memory_bytes.value)) /
        4;
    FOR_EACH (file, trial->files) {
        json_t *input = json_object_get(tool->inputs, file->path);
        AUTO(buffer_clear) Buffer fetched = {0};
        if (!input || (file->content.blob && large_data_read(&tool->large, file->content.blob, room,
                                                             &fetched, &(Error){0}) < 0))
            continue;
        Bytes data = file->content.blob ? buffer_bytes(&fetched) : file->content.bytes;
        json_object_set_new(tool->input_images, file->path, json_string(sha256_of(data).hex));
        if (data.size <= room) {
            room -= data.size;
            json_object_set_new(input, "writable", json_true());
        }
    }
}

int tool_new(Tool **out, const json_t *template, const Settings *settings, Error *error) {
    AUTO(tool_free) Tool *tool = xcalloc(1, sizeof *tool);
    tool->template = json_deep_copy(template);
    tool->large.settings = settings;
    tool->images = json_object();
    tool->input_images = json_object();
    tool->inputs = json_incref(section(tool->template, "files"));
    json_object_del(tool->template, "files");

    AUTO(free) char *name = xasprintf("mcp-%.16s", random_id().hex);
    set_default(tool->template, "session", name);
    set_default(tool->template, "batch", name);
    set_default(tool->template, "lane", "interactive");
    set_default(section(tool->template, "limits"), "output", DEFAULT_OUTPUT_LIMIT);
    json_object_set_new(tool->template, "collect", content_image_globs());

    /* The operator should hear of a bad option now, and not the model later. */
    json_auto_t *arguments = json_pack("{ss}", "code", "pass");
    AUTO(job_free) Job *trial = NULL;
    int r = tool_make_job(tool, arguments, &trial, error);
    if (r < 0)
        return r;
    offer_copies(tool, trial);
    tool->limits = trial->limits;
    tool->calls = 0;
    *out = TAKE(tool);
    return 0;
}

void tool_free(Tool *tool) {
    json_decref(tool->template);
    json_decref(tool->inputs);
    json_decref(tool->images);
    json_decref(tool->input_images);
    large_data_clear(&tool->large);
    free(tool->snapshot);
    free(tool);
}

const char *tool_session(const Tool *tool) {
    return json_string_value(json_object_get(tool->template, "session"));
}

static void describe_value(Buffer *text, const char *label, const json_t *value) {
    if (json_array_size(value) == 0 && json_object_size(value) == 0)
        return;
    AUTO(free) char *listed = json_dumps(value, 0);
    buffer_printf(text, " %s: %s.", label, listed);
}

void tool_append_terms(const Tool *tool, Buffer *text) {
    json_t *hosts = json_object_get(tool->template, "allow_hosts");
    if (json_array_size(hosts) == 0)
        buffer_printf(text, " There is no network, so packages cannot be installed.");
    describe_value(text, "The only hosts that it can reach, by the HTTP proxy variables", hosts);
    describe_value(text, "Secrets in its environment", json_object_get(tool->template, "secrets"));
    terms_append_limits(text, tool->limits, tool->large.settings);
    terms_append_files(text, "Input files, which you may change", tool->inputs, true);
    terms_append_files(text, "Read-only input files", tool->inputs, false);
}

static json_t *describe_sandbox(const Tool *tool) {
    AUTO(buffer_clear) Buffer text = {0};
    buffer_printf(&text,
                  "Runs a program in a fresh Linux sandbox and returns what it prints. Files in "
                  "the working directory are kept from call to call; variables and processes are "
                  "not. A new PNG, JPEG, GIF or WebP file there comes back as an image, and so "
                  "does a figure passed to matplotlib's show().");
    tool_append_terms(tool, &text);
    return json_string(text.data);
}

json_t *tool_describe(const Tool *tool) {
    json_t *properties = json_object();
    for (size_t i = 0; i < COUNT_OF(tool_arguments); i++) {
        const struct Argument *argument = &tool_arguments[i];
        json_object_set_new(
            properties, argument->name,
            json_pack("{ss ss}", "type", argument->type, "description", argument->description));
    }
    json_object_set_new(json_object_get(properties, "files"), "additionalProperties",
                        json_pack("{ss}", "type", "string"));
    bool online = json_array_size(json_object_get(tool->template, "allow_hosts")) > 0;
    return json_pack("{ss ss so s{ss so s[s] sb} s{sb}}", "name", TOOL_NAME, "title", "Run code",
                     "description", describe_sandbox(tool), "inputSchema", "type", "object",
                     "properties", properties, "required", "code", "additionalProperties", false,
                     "annotations", "openWorldHint", online);
}

static const char *type_name(const json_t *value) {
    if (json_is_string(value) && !json_exact_number(value))
        return "string";
    if (json_is_object(value))
        return "object";
    return json_is_boolean(value) ? "boolean" : "other";
}

static int check_argument(const char *name, const json_t *value, Error *error) {
    for (size_t i = 0; i < COUNT_OF(tool_arguments); i++) {
        const struct Argument *argument = &tool_arguments[i];
        if (!text_equal(name, argument->name))
            continue;
        if (json_is_null(value) || text_equal(type_name(value), argument->type))
            return 0;
        return error_set(error, -EINVAL, "%s: must be a JSON %s", name, argument->type);
    }
    return error_set(error, -EINVAL,
                     "%.100s: not an argument of this tool, which takes code, language, stdin, "
                     "files and reset; all else is fixed by the operator",
                     name);
}

/* Text only: a blob's digest would let the model read data that it was not given. */
static int add_files(json_t *job, json_t *files, Error *error) {
    const char *path;
    json_t *text;
    json_object_foreach (files, path, text) {
        if (!text_equal(type_name(text), "string"))
            return error_set(error, -EINVAL, "files: the content of %s must be a string", path);
        json_object_set_new(section(job, "files"), path,
                            json_pack("{sO sb}", "text", text, "writable", true));
    }
    return 0;
}

static void add_program(json_t *job, const json_t *arguments) {
    static const char *const copied[] = {"code", "language", "stdin"};
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        if (json_is_string(json_object_get(arguments, copied[i])))
            json_object_set(job, copied[i], json_object_get(arguments, copied[i]));
    set_default(job, "language", "python");

    if (strncasecmp(json_string_value(json_object_get(job, "language")), "py", 2) == 0) {
        set_default(section(job, "files"), PLOTS_MODULE ".py", mcp_plots_backend);
        set_default(section(job, "env"), "MPLBACKEND", "module://" PLOTS_MODULE);
    }
}

int tool_make_job(Tool *tool, json_t *arguments, Job **job, Error *error) {
    const char *name;
    json_t *value;
    json_object_foreach (arguments, name, value)
        if (check_argument(name, value, error) < 0)
            return -EINVAL;
    if (!json_is_string(json_object_get(arguments, "code")))
        return error_set(error, -EINVAL, "code: is required");

    bool reset = json_is_true(json_object_get(arguments, "reset"));
    json_auto_t *json = json_deep_copy(tool->template);
    /* Later calls find the inputs in the snapshot, as the model has left them. */
    bool is_first = reset || !tool->snapshot;
    if (is_first)
        json_object_set_new(json, "files", json_copy(tool->inputs));
    add_program(json, arguments);
    json_object_set_new(json, "id", json_sprintf("%lu", tool->calls + 1));
    json_object_set_new(json, "snapshot",
                        json_pack("{ss* sb}", "from", reset ? NULL : tool->snapshot, "save", true));

    AUTO(job_free) Job *made = NULL;
    int r = add_files(json, json_object_get(arguments, "files"), error);
    if (r < 0 || (r = job_from_json(json, &made, error)) < 0 ||
        (r = job_prepare(made, tool->large.settings, error)) < 0)
        return r;
    if (is_first) {
        free(TAKE(tool->snapshot));
        json_object_clear(tool->images);
        json_object_update(tool->images, tool->input_images);
    }
    tool->calls++;
    *job = TAKE(made);
    return 0;
}

int tool_make_episode(Tool *tool, Job **job, Error *error) {
    json_auto_t *json = json_copy(tool->template);
    json_object_del(json, "collect");
    json_object_set(json, "files", tool->inputs);
    json_object_set_new(json, "episode", json_true());
    json_object_set_new(json, "id", json_sprintf("mcp-%.16s", random_id().hex));
    AUTO(job_free) Job *made = NULL;
    int r = job_from_json(json, &made, error);
    if (r == 0 && (r = job_prepare(made, tool->large.settings, error)) == 0)
        *job = TAKE(made);
    return r;
}

LargeData *tool_large_data(Tool *tool) {
    return &tool->large;
}

static void keep_files(Tool *tool, const Result *result) {
    if (result->snapshot) {
        free(tool->snapshot);
        tool->snapshot = xstrdup(result->snapshot);
        json_object_clear(tool->images);
        FOR_EACH (file, result->files)
            json_object_set_new(tool->images, file->path, json_string(file->sha256));
    }
}

unsigned long tool_calls(const Tool *tool) {
    return tool->calls;
}

void tool_resume(Tool *tool, unsigned long calls, const Result *files) {
    if (calls > tool->calls && files)
        keep_files(tool, files);
    tool->calls = MAX(tool->calls, calls);
}

json_t *tool_answer(Tool *tool, const Result *result) {
    json_t *content = content_of_result(result, tool->images, &tool->large);
    keep_files(tool, result);
    return json_pack("{so sb}", "content", content, "isError", result->run.status != STATUS_OK);
}

json_t *tool_failure(const char *cause) {
    AUTO(buffer_clear) Buffer text = {0};
    AUTO(buffer_clear) Buffer words = {0};
    terms_append_message(&words, cause);
    text_append_escaped(&text, buffer_bytes(&words), NULL);
    return json_pack("{s[o] sb}", "content", content_text(buffer_bytes(&text)), "isError", true);
}
