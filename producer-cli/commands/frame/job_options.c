#include "producer-cli/commands/frame/job_options.h"

#include <string.h>

#include "common/base/text.h"
#include "common/base/text_file.h"
#include "common/model/job.h"
#include "producer-cli/client/input/host_files.h"

const Option job_options[] = {
    {"timeout", "TIME", "Wall time limit, such as 10, 500ms or 2m (default 30s)"},
    {"cpu-time", "TIME", "CPU time limit"},
    {"cpus", "N", "Share of the CPUs, such as 0.5 or 2 (default 1)"},
    {"memory", "SIZE", "Memory limit, scratch included (default 512m)", 'm'},
    {"stack", "SIZE", "The main thread's stack (default half of the memory limit)"},
    {"pids-limit", "N", "Most processes and threads (default 128)"},
    {"scratch", "SIZE", "Writable space (default 128m)"},
    {"output-limit", "SIZE", "Output kept per stream (default 1m)"},
    {"scratch-exec", NULL, "Allow executing files from scratch"},
    {"image", "NAME", "The image to run in"},
    {"user", "NAME", "Run as root, or as another user of the image (needs allow-root)", 'u'},
    {"writable-root", NULL, "Let the job change its copy of the image (needs allow-root)"},
    {"disk", "SIZE", "The space for those changes (default 10g)"},
    {"workdir", "FOLDER", "The working directory (default /scratch)", 'w'},
    {"runtime", "NAME", "native (the default) or gvisor"},
    {"untrusted", NULL, "Use the strictest settings"},
    {"file", "PATH[:NAME]", "Give the job a file or folder; may be repeated"},
    {"env", "NAME=VALUE", "Set a variable; may be repeated", 'e'},
    {"secret", "NAME", "Give the job one of the worker's secrets; may be repeated"},
    {"allow-host", "HOST[:PORT]", "Let the job reach a host; may be repeated"},
    {"lockfile", "FILE",
     "Provide the packages of a requirements.txt, uv.lock, pylock.toml or package-lock.json"},
    {"session", "NAME", "Tag the job with an agent session"},
    {"label", "NAME=VALUE", "Attach a label; may be repeated", 'l'},
    {0},
};

typedef enum FieldKind {
    FIELD_TEXT,
    FIELD_SWITCH,
    FIELD_SWITCH_OFF,
    FIELD_LIST,
    FIELD_MAP,
    FIELD_TIME_LIMIT,
    FIELD_SIZE_LIMIT,
    FIELD_NUMBER_LIMIT,
    FIELD_COUNT_LIMIT,
} FieldKind;

/* Also holds the options that only some commands offer. */
static const struct OptionField {
    const char *option;
    const char *name;
    FieldKind kind;
} fields[] = {
    {"timeout", "timeout", FIELD_TIME_LIMIT},
    {"cpu-time", "cpu_time", FIELD_TIME_LIMIT},
    {"cpus", "cpus", FIELD_NUMBER_LIMIT},
    {"memory", "memory", FIELD_SIZE_LIMIT},
    {"stack", "stack", FIELD_SIZE_LIMIT},
    {"pids-limit", "processes", FIELD_COUNT_LIMIT},
    {"scratch", "scratch", FIELD_SIZE_LIMIT},
    {"output-limit", "output", FIELD_SIZE_LIMIT},
    {"scratch-exec", "scratch_exec", FIELD_SWITCH},
    {"image", "image", FIELD_TEXT},
    {"user", "user", FIELD_TEXT},
    {"writable-root", "writable_root", FIELD_SWITCH},
    {"disk", "disk", FIELD_SIZE_LIMIT},
    {"workdir", "workdir", FIELD_TEXT},
    {"runtime", "runtime", FIELD_TEXT},
    {"untrusted", "untrusted", FIELD_SWITCH},
    {"env", "env", FIELD_MAP},
    {"secret", "secrets", FIELD_LIST},
    {"allow-host", "allow_hosts", FIELD_LIST},
    {"session", "session", FIELD_TEXT},
    {"label", "labels", FIELD_MAP},
    {"collect", "collect", FIELD_LIST},
    {"warm", "warm", FIELD_SWITCH},
    {"cold", "warm", FIELD_SWITCH_OFF},
    {"lane", "lane", FIELD_TEXT},
};

static json_t *member(json_t *job, const char *name, json_t *(*make)(void)) {
    if (!json_object_get(job, name))
        json_object_set_new(job, name, make());
    return json_object_get(job, name);
}

static int set_limit(json_t *job, const struct OptionField *field, const char *text, Error *error) {
    int64_t whole = 0;
    double number = 0;
    int r = field->kind == FIELD_TIME_LIMIT    ? duration_parse(text, &whole, error)
            : field->kind == FIELD_SIZE_LIMIT  ? size_parse(text, &whole, error)
            : field->kind == FIELD_COUNT_LIMIT ? integer_parse(text, &whole, error)
                                               : number_parse(text, &number, error);
    if (r < 0)
        return r;
    if (whole <= 0 && number <= 0)
        return error_set(error, -EINVAL, "must be above zero; there is no unlimited");
    json_t *value = field->kind == FIELD_TIME_LIMIT     ? json_string(text)
                    : field->kind == FIELD_NUMBER_LIMIT ? json_real(number)
                                                        : json_integer(whole);
    json_object_set_new(member(job, "limits", json_object), field->name, value);
    return 0;
}

static int set_entry(json_t *job, const struct OptionField *field, const char *text, Error *error) {
    const char *equals = strchr(text, '=');
    if (!equals && text_equal(field->name, "env"))
        return error_set(error, -EINVAL,
                         "%s has no value, and none is copied from here because env is stored in "
                         "Kafka; use --secret %s for a secret, or -e %s=VALUE",
                         text, text, text);
    if (!equals)
        return error_set(error, -EINVAL, "'%s' is not NAME=VALUE", text);
    json_object_setn_new(member(job, field->name, json_object), text, (size_t)(equals - text),
                         json_string(equals + 1));
    return 0;
}

static int set_field(json_t *job, const struct OptionField *field, const char *text, Error *error) {
    if (!utf8_is_valid(bytes_of(text)))
        return error_set(error, -EINVAL, "the value is not UTF-8");
    switch (field->kind) {
    case FIELD_TEXT:
        return json_object_set_new(job, field->name, json_string(text));
    case FIELD_SWITCH:
    case FIELD_SWITCH_OFF:
        return json_object_set_new(job, field->name, json_boolean(field->kind == FIELD_SWITCH));
    case FIELD_LIST:
        return json_array_append_new(member(job, field->name, json_array), json_string(text));
    case FIELD_MAP:
        return set_entry(job, field, text, error);
    default:
        return set_limit(job, field, text, error);
    }
}

/* In TOML, as uv and pip write it. No requirement has a lone "=". */
static bool sets_key(const char *text, const char *key) {
    for (const char *at = text; (at = strstr(at, key)); at++) {
        const char *rest = at + strlen(key) + strspn(at + strlen(key), " \t");
        if ((at == text || at[-1] == '\n') && rest[0] == '=' && rest[1] != '=')
            return true;
    }
    return false;
}

static const char *lockfile_kind(const char *text) {
    return text[strspn(text, " \t\r\n")] == '{' ? "npm"
           : sets_key(text, "lock-version")     ? "pylock"
           : sets_key(text, "version")          ? "uv"
                                                : "pip";
}

static int set_lockfile(json_t *job, const char *path, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    int r = text_file_read(path, JOB_MAX_BYTES, &text, error);
    if (r < 0)
        return r;
    Bytes bytes = buffer_bytes(&text);
    return json_object_set_new(
        job, "lockfile",
        json_pack("{ss,ss}", "kind", lockfile_kind(bytes.data), "text", bytes.data));
}

static int apply(json_t *job, HostFiles *files, const Pair *given, Error *error) {
    if (text_equal(given->name, "file"))
        return host_files_add(files, member(job, "files", json_object), given->value, error);
    if (text_equal(given->name, "lockfile"))
        return set_lockfile(job, given->value, error);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (text_equal(given->name, fields[i].option))
            return set_field(job, &fields[i], given->value, error);
    return 0;
}

int job_options_apply(Call *call, json_t *job, Error *error) {
    AUTO(large_data_clear) LargeData large = {.settings = call->settings};
    HostFiles files = {.large = &large};
    FOR_EACH (given, call->options) {
        int r = apply(job, &files, given, error);
        if (r < 0)
            return error_wrap(error, r, "--%s", given->name);
    }
    return 0;
}
