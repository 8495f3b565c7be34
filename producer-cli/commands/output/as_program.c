#include "producer-cli/commands/output/as_program.h"

#include <signal.h>
#include <string.h>

#include "common/base/text.h"
#include "producer-cli/commands/frame/command.h"

enum { FAILED_TESTS_SHOWN_MAX = 20 };

static void write_streams(const RunResult *run) {
    if (run->out.kept.size)
        fwrite(run->out.kept.data, 1, run->out.kept.size, stdout);
    fflush(stdout);
    if (run->err.kept.size)
        fwrite(run->err.kept.data, 1, run->err.kept.size, stderr);
}

static void explain_cut(const char *name, const Stream *stream) {
    if (stream->truncated)
        say("%s was cut: of its %lld bytes only the head and tail are kept (see --output-limit)",
            name, (long long)stream->total_bytes);
}

static bool hit_more_than_output(const RunResult *run) {
    return run->limits_hit.count > (size_t)strings_contain(run->limits_hit, "output");
}

static void explain_tests(TestResults tests) {
    size_t passed = 0;
    size_t failed = 0;
    FOR_EACH (test, tests) {
        const char *message = test->message ?: "";
        passed += test->status == TEST_PASSED;
        if ((test->status == TEST_FAILED || test->status == TEST_ERROR) &&
            failed++ < FAILED_TESTS_SHOWN_MAX)
            say("test %s failed: %.*s", test->name, (int)strcspn(message, "\n"), message);
    }
    if (tests.count)
        say("%zu of %zu tests passed", passed, tests.count);
}

void as_program_print(const Result *result) {
    const RunResult *run = &result->run;
    const RunResult *shown =
        run->status == STATUS_BUILD_FAILED && result->build ? result->build : run;
    write_streams(shown);

    bool ended_by_itself = run->status == STATUS_OK || run->status == STATUS_FAILED;
    bool needs_message = !ended_by_itself || hit_more_than_output(run);
    Bytes err = shown->err.kept;
    if ((needs_message || result->tests.count || run->out.truncated || run->err.truncated) &&
        err.size && err.data[err.size - 1] != '\n')
        fputc('\n', stderr);
    if (needs_message)
        say("%s: %s", status_name(run->status), run->message ? run->message : "");
    explain_tests(result->tests);
    explain_cut("stdout", &run->out);
    explain_cut("stderr", &run->err);
    FOR_EACH (skipped, result->skipped_files)
        say("did not collect %s: %s", skipped->path, skipped->reason);
    if (result->duplicate)
        say("this job had already run, so that is its first result");
}

static int refusal_exit_code(const char *reason) {
    if (text_equal(reason, "command_not_found") || text_equal(reason, "language_unavailable"))
        return EXIT_NOT_FOUND;
    return text_equal(reason, "command_not_executable") ? EXIT_CANNOT_EXECUTE : EXIT_MAYFLY;
}

int as_program_exit_code(const Result *result) {
    const RunResult *run = &result->run;
    switch (run->status) {
    case STATUS_OK:
        return 0;
    case STATUS_FAILED:
    case STATUS_BUILD_FAILED:
    case STATUS_WRONG_ANSWER:
        return long_or(run->exit_code, 0) > 0 ? (int)run->exit_code.value : 1;
    case STATUS_SIGNALED:
        return EXIT_SIGNAL_BASE + (int)long_or(run->signal, SIGKILL);
    case STATUS_MEMORY_LIMIT:
        return EXIT_SIGNAL_BASE + SIGKILL;
    case STATUS_TIMEOUT:
    case STATUS_CPU_LIMIT:
        return EXIT_TIME_LIMIT;
    default:
        return refusal_exit_code(run->reason);
    }
}
