#include "producer-cli/mcp/terms.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/run/plan/limits.h"
#include "worker/run/plan/plan.h"

enum { NAMES_LISTED_MAX = 20, NAME_MAX_BYTES = 80 };

void terms_append_limits(Buffer *text, Limits asked, const Settings *settings) {
    Limits ceilings = {
        .timeout_ms = some_long(settings->max_timeout_ms),
        .cpus = some_double(settings->max_cpus > 0 ? settings->max_cpus : INFINITY),
        .memory_bytes = some_long(settings->max_memory_bytes),
        .processes = some_long(settings->max_processes),
        .scratch_bytes = some_long(settings->max_scratch_bytes),
        .output_bytes = some_long(settings->max_output_bytes),
    };
    limits_fill(&asked, plan_run_defaults, ceilings);
    buffer_printf(text, " Limits: %s for a call", duration_text(asked.timeout_ms.value).text);
    if (asked.cpu_time_ms.set)
        buffer_printf(text, ", %s of CPU time", duration_text(asked.cpu_time_ms.value).text);
    buffer_printf(text,
                  ", %g CPU, %g MiB of memory, %g MiB of files, %lld processes, and %g KiB of each "
                  "output stream.",
                  asked.cpus.value, (double)asked.memory_bytes.value / MIB,
                  (double)asked.scratch_bytes.value / MIB, (long long)asked.processes.value,
                  (double)asked.output_bytes.value / KIB);
}

static bool is_of_git(const char *path) {
    AUTO(free) char *parts = xasprintf("/%s/", path);
    return strstr(parts, "/.git/");
}

/* From each path's first `depth` parts to how many files lie there. */
static json_t *count_by_start(json_t *inputs, bool writable, int depth) {
    json_t *counts = json_object();
    const char *path;
    json_t *file;
    json_object_foreach (inputs, path, file) {
        if (is_of_git(path) || json_is_true(json_object_get(file, "writable")) != writable)
            continue;
        size_t size = 0;
        for (int level = 0; level < depth && path[size]; level++) {
            size += strcspn(path + size, "/");
            size += path[size] == '/';
        }
        json_int_t count = json_integer_value(json_object_getn(counts, path, size));
        json_object_setn_new(counts, path, size, json_integer(count + 1));
    }
    return counts;
}

void terms_append_files(Buffer *text, const char *label, json_t *inputs, bool writable) {
    json_auto_t *counts = NULL;
    for (int depth = 4; depth > 0 && (!counts || json_object_size(counts) > NAMES_LISTED_MAX);
         depth--) {
        json_decref(counts);
        counts = count_by_start(inputs, writable, depth);
    }
    json_auto_t *names = json_array();
    const char *name;
    json_t *count;
    json_object_foreach (counts, name, count) {
        if (json_array_size(names) == NAMES_LISTED_MAX || strlen(name) > NAME_MAX_BYTES)
            continue;
        json_array_append_new(names,
                              text_ends_with(name, "/")
                                  ? json_sprintf("%s (%lld files)", name, json_integer_value(count))
                                  : json_string(name));
    }
    if (json_object_size(counts) == 0)
        return;
    AUTO(free) char *listed = json_dumps(names, 0);
    buffer_printf(text, " %s: %s", label, listed);
    size_t more = json_object_size(counts) - json_array_size(names);
    buffer_printf(text, more ? " and %zu more." : ".", more);
}

/* Advice follows a semicolon, and within that ", so ", ", unless ", ", and " or " or ". */
static size_t usable_size(const char *clause) {
    static const char *const options[] = {
        "limits.",    "allow_hosts", "scratch_exec", "total_timeout", "lockfile",
        "image",      "writable",    "--",           "MAYFLY_",       "ask for less",
        "install it", "'mayfly ",    "executable"};
    static const char *const joints[] = {", so ", ", unless ", ", and ", " or ", " except "};
    const char *option = NULL, *joint = NULL;
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *at = strstr(clause, options[i]);
        option = at && (!option || at < option) ? at : option;
    }
    for (size_t i = 0; option && i < COUNT_OF(joints); i++) {
        const char *at = strstr(clause, joints[i]);
        joint = at && at < option && (!joint || at < joint) ? at : joint;
    }
    return !option ? strlen(clause) : joint ? (size_t)(joint - clause) : 0;
}

void terms_append_message(Buffer *text, const char *message) {
    size_t first = strcspn(message, ";");
    buffer_append(text, message, first);
    for (const char *at = message + first; *at; at += 1 + strcspn(at + 1, ";")) {
        AUTO(free) char *clause = xasprintf("%.*s", (int)strcspn(at + 1, ";") + 1, at);
        buffer_append(text, clause, usable_size(clause));
    }
    if (text->size && !strchr(".?", text->data[text->size - 1]))
        buffer_append(text, ".", 1);
}
