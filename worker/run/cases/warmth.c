#include "worker/run/cases/warmth.h"

#include <ctype.h>
#include <string.h>

#include "common/base/text.h"

/* A job is not charged for what it shares with its template, which under a small limit matters. */
#define LEAST_MEMORY_BYTES (32 * MIB)
#define LEAST_MEMORY_FOR_LIBRARY_BYTES (256 * MIB)

/* Each imports those before it. */
static const char *const libraries[] = {"numpy", "pandas"};

/* Signs of a program that uses a quota which warm jobs share, or reads what the template left. */
static const char *const telling_words[] = {
    "inotify", "watchdog", "watchfiles", "posix_ipc", "cmdline", "/environ", "psutil",
};

static bool contains(Bytes text, const char *word) {
    return text.size > 0 && memmem(text.data, text.size, word, strlen(word));
}

static bool starts_with(Bytes text, const char *word) {
    return text.size >= strlen(word) && memcmp(text.data, word, strlen(word)) == 0;
}

static bool is_python(const Grading *grading) {
    const Language *language = grading->program->plan->language;
    return language && text_equal(language->name, "python") && !grading->terminal;
}

/* Why the program cannot start from a warm interpreter, or NULL if it may. */
static const char *cold_reason(const Grading *grading, const Step *step) {
    const Job *job = grading->job;
    const StepContext *context = grading->context;
    if (job->untrusted)
        return "untrusted jobs are never warm";
    if (context->plan->runtime != RUNTIME_NATIVE)
        return "only the native runtime starts warm";
    if (grading->context->image->shelf) /* A job may have made it, and a template has no limits. */
        return "an image from the blob store is never warm";
    if (grading->program->user || grading->program->workdir)
        return "a job with user, writable_root or workdir is never warm";
    if (!is_python(grading))
        return "only Python code starts warm";
    if (job->warm)
        return NULL;
    /* A template runs the image's code outside any job's limits. */
    if (!context->image->is_host &&
        !text_equal(context->plan->image, context->services->policy->settings->default_image))
        return "this image starts warm only when the job asks for it";
    if (step->limits->memory_bytes.value < LEAST_MEMORY_BYTES)
        return "under so small a memory limit, the interpreter's own memory has to count";
    for (size_t i = 0; i < COUNT_OF(telling_words); i++)
        if (contains(job->code, telling_words[i]))
            return "the program may use something that differs in a warm start";
    return NULL;
}

static bool is_name_part(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '.';
}

/* How many of `libraries` a line of imports needs. */
static size_t libraries_needed(Bytes line) {
    const char *end = memchr(line.data, '#', line.size) ?: line.data + line.size;
    size_t needed = 0;
    for (const char *word = line.data; word < end; word++) {
        Bytes rest = {word, (size_t)(end - word)};
        for (size_t i = needed; i < COUNT_OF(libraries); i++) {
            const char *after = word + strlen(libraries[i]);
            if (starts_with(rest, libraries[i]) && !is_name_part(word[-1]) &&
                (after == end || *after == '.' || !is_name_part(*after)))
                needed = i + 1;
        }
    }
    return needed;
}

static bool flips_long_string(Bytes line) {
    bool flips = false;
    for (size_t i = 0; i < line.size; i++) {
        Bytes rest = {line.data + i, line.size - i};
        if (starts_with(rest, "\"\"\"") || starts_with(rest, "'''")) {
            flips = !flips;
            i += 2;
        }
    }
    return flips;
}

/* After a statement that may have set a variable or written a file, only a real import is exact. */
const char *warmth_library(Bytes code) {
    size_t needed = 0;
    bool in_string = false;
    for (size_t at = starts_with(code, "\xef\xbb\xbf") ? 3 : 0; at < code.size;) {
        const char *start = code.data + at, *end = memchr(start, '\n', code.size - at);
        Bytes line = {start, end ? (size_t)(end - start) : code.size - at};
        at += line.size + 1;
        bool is_statement = !in_string && line.size > 0 && !strchr(" \t\r#)\"'@", *start);
        in_string ^= flips_long_string(line);
        if (!is_statement || starts_with(line, "def ") || starts_with(line, "class "))
            continue;
        if (!(starts_with(line, "import ") || starts_with(line, "from ")) || contains(line, ";"))
            break;
        size_t here = libraries_needed(line);
        needed = here > needed ? here : needed;
    }
    return needed ? libraries[needed - 1] : NULL;
}

/* A module of the job's own may do anything when it is imported. */
static bool has_modules(const Grading *grading, const Step *step) {
    FOR_EACH (file, step->files)
        if (text_ends_with(file->path, ".py") &&
            !text_equal(file->path, grading->program->code_file))
            return true;
    return false;
}

void warmth_choose(const Grading *grading, Step *step) {
    step->warm = !grading->job->cold && !cold_reason(grading, step);
    step->warm_tenant = grading->job->tenant;
    if (step->warm && step->limits->memory_bytes.value >= LEAST_MEMORY_FOR_LIBRARY_BYTES &&
        !has_modules(grading, step))
        step->warm_library = warmth_library(grading->job->code);
}

void warmth_note(const Grading *grading, const Step *step) {
    Result *result = grading->result;
    if (grading->job->cold || !(grading->job->warm || is_python(grading)))
        return;
    if (!step->ran_warm)
        result->cold_reason =
            cold_reason(grading, step)
                ?: "no warm interpreter suits this job's image, files, variables or packages";
    result->warm = !result->cold_reason;
}
