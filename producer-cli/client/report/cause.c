#include "producer-cli/client/report/cause.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"

enum { LINE_READ_BYTES = 400 };

/* What runtimes and compilers say. With no name, the words after the phrase are the cause. */
static const struct CausePhrase {
    const char *phrase;
    const char *name;
} phrases[] = {
    {"panic: runtime error: ", NULL},
    {"panic: ", "panic"},
    {" panicked at ", "panic"},
    {": Assertion ", "assertion"},
    {": command not found", "command not found"},
    {": not found", "command not found"},
    {"error: ", NULL},
    {"error[E", NULL},
};

/* The name of an exception follows these. */
static const char *const preambles[] = {
    "Exception in thread \"main\" ",
    "terminate called after throwing an instance of '",
};

static void set_text(char *out, size_t capacity, const char *text, size_t size) {
    AUTO(buffer_clear) Buffer valid = {0};
    utf8_append_lossy(&valid, (Bytes){text, size});
    Bytes kept = {buffer_bytes(&valid).data, MIN(valid.size, capacity - 1)};
    snprintf(out, capacity, "%.*s", (int)utf8_valid_prefix(kept), kept.data);
}

static bool set_cause(FailureCause *cause, Bytes name, const char *example) {
    set_text(cause->name, sizeof cause->name, name.data, name.size);
    set_text(cause->example, sizeof cause->example, example, strlen(example));
    return true;
}

/* Leaves out the numbers and the quoted names, which differ from one program to the next. */
static void append_pattern(Buffer *out, const char *text) {
    for (const char *at = text; *at;) {
        const char *closing = text_starts_with(at, "‘") ? "’"
                              : *at == '\''             ? "'"
                              : *at == '`'              ? "`"
                                                        : NULL;
        const char *end = closing ? strstr(at + 1, closing) : NULL;
        size_t digits = strspn(at, "0123456789");
        buffer_append(out, end ? "_" : digits ? "N" : at, 1);
        at = end ? end + strlen(closing) : at + MAX(digits, 1);
    }
}

/* How long a name such as "json.JSONDecodeError" is, or 0 unless it stands alone or before ':'. */
static size_t name_size(const char *text) {
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || (text[size] && strchr("_.$<>", text[size])))
        size++;
    return !text[size] || text[size] == ':' || text_starts_with(text + size, " [") ? size : 0;
}

static bool read_line(const char *line, bool ends_traceback, FailureCause *cause) {
    for (size_t i = 0; i < COUNT_OF(preambles); i++) {
        if (!text_starts_with(line, preambles[i]))
            continue;
        const char *name = line + strlen(preambles[i]);
        const char *words = strstr(name, ": ");
        size_t size = words ? (size_t)(words - name) : strcspn(name, "'");
        return size && set_cause(cause, (Bytes){name, size}, line);
    }
    AUTO(free) char *name = xasprintf("%.*s", (int)name_size(line), line);
    if (name[0] &&
        (ends_traceback || text_ends_with(name, "Error") || text_ends_with(name, "Exception")))
        return set_cause(cause, bytes_of(name), line);
    for (const struct CausePhrase *row = phrases; row < phrases + COUNT_OF(phrases); row++) {
        const char *at = strstr(line, row->phrase);
        if (!at)
            continue;
        AUTO(buffer_clear) Buffer pattern = {0};
        const char *words = strstr(at + strlen(row->phrase) - 2, ": ");
        append_pattern(&pattern, row->name ?: words ? words + 2 : at);
        return pattern.size && set_cause(cause, buffer_bytes(&pattern), line);
    }
    return false;
}

/* A program dies of its last error, and a compiler's first one causes the others. */
static bool read_errors(Bytes errors, bool takes_first, FailureCause *cause) {
    bool found = false;
    bool in_traceback = false;
    for (size_t at = 0; at < errors.size && !(found && takes_first);) {
        const char *start = errors.data + at;
        const char *end = memchr(start, '\n', errors.size - at);
        size_t size = end ? (size_t)(end - start) : errors.size - at;
        at += size + 1;
        char line[LINE_READ_BYTES];
        size = MIN(size, sizeof line - 1);
        *(char *)mempcpy(line, start, size) = '\0';
        line[strcspn(line, "\r")] = '\0';
        if (line[0] == ' ' || line[0] == '\t') {
            in_traceback |= text_starts_with(line, "  File \"");
            continue;
        }
        found |= read_line(line, in_traceback, cause);
        in_traceback = false;
    }
    return found;
}

FailureCause failure_cause_of_run(const RunResult *run) {
    FailureCause cause = {0};
    bool may_have_said_why =
        run->status == STATUS_FAILED || (run->status == STATUS_SIGNALED && run->err.kept.size > 0);
    if (may_have_said_why && read_errors(run->err.kept, false, &cause))
        return cause;
    const char *signal = run->signal.set ? sigabbrev_np((int)run->signal.value) : NULL;
    AUTO(free)
    char *name = run->status == STATUS_SIGNALED && signal ? xasprintf("SIG%s", signal)
                 : text_equal(run->reason, "exit_code")
                     ? xasprintf("exit code %lld", (long long)run->exit_code.value)
                     : xstrdup(run->reason ?: status_name(run->status));
    set_cause(&cause, bytes_of(name), run->message ?: "");
    return cause;
}

static const TestResult *first_failed_test(const Result *result) {
    FOR_EACH (test, result->tests)
        if (test->status == TEST_FAILED || test->status == TEST_ERROR)
            return test;
    return NULL;
}

FailureCause failure_cause_of(const Result *result) {
    FailureCause cause = {0};
    Status status = result->run.status;
    if (status == STATUS_BUILD_FAILED && result->build &&
        (read_errors(result->build->err.kept, true, &cause) ||
         read_errors(result->build->out.kept, true, &cause)))
        return cause;
    const TestResult *test = first_failed_test(result);
    if (!test || (status != STATUS_FAILED && status != STATUS_WRONG_ANSWER))
        return failure_cause_of_run(&result->run);
    if (!read_errors(bytes_of(test->message ?: ""), true, &cause))
        set_cause(&cause, bytes_of("tests_failed"), test->name ?: "");
    return cause;
}
