#include "producer-cli/commands/output/case_table.h"

#include <string.h>
#include <sys/param.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "producer-cli/client/report/cause.h"
#include "producer-cli/commands/output/print.h"

enum { ROWS_MAX = 100, NAME_MAX_COLUMNS = 40, NOTE_MAX_BYTES = 200 };

static bool has_failed(const RunResult *run) {
    return run->status != STATUS_OK && run->status != STATUS_SKIPPED;
}

static int columns_of(const char *name) {
    int columns = 0;
    for (; name && *name; name++)
        columns += (*name & 0xc0) != 0x80;
    return columns;
}

static void print_row(const RunResult *run, int width) {
    AUTO(buffer_clear) Buffer row = {0};
    buffer_printf(&row, "%s%*s  ", run->name ?: "", MAX(width - columns_of(run->name), 0), "");
    if (run->status == STATUS_SKIPPED) {
        print_line("%sskipped", row.data);
        return;
    }
    buffer_printf(&row, "%-12s %6lld ms %7.1f MiB", status_name(run->status),
                  (long long)run->wall_ms, (double)run->peak_memory_bytes / MIB);
    if (run->score.set)
        buffer_printf(&row, " %6.4g", run->score.value);
    if (has_failed(run)) {
        FailureCause cause = failure_cause_of_run(run);
        bool checker_says_why = run->status == STATUS_WRONG_ANSWER && run->checker_message;
        const char *note = checker_says_why ? run->checker_message : cause.example;
        buffer_printf(&row, "%*s%.*s", run->score.set ? 2 : 9, "",
                      (int)MIN(strcspn(note, "\n"), NOTE_MAX_BYTES), note);
    }
    print_line("%s", row.data);
}

static void print_rows(const Result *result) {
    bool shows_all = result->cases.count <= ROWS_MAX;
    int width = columns_of("CASE");
    FOR_EACH (run, result->cases)
        width = MAX(width, MIN(columns_of(run->name), NAME_MAX_COLUMNS));
    size_t shown = 0;
    FOR_EACH (run, result->cases) {
        if (shown == ROWS_MAX || !(shows_all || has_failed(run)))
            continue;
        if (shown++ == 0)
            printf("%-*s  %-12s %9s %11s %6s\n", width, "CASE", "STATUS", "TIME", "MEMORY",
                   "SCORE");
        print_row(run, width);
    }
    if (shown && !shows_all)
        printf("and %zu more cases; --json has them all\n", result->cases.count - shown);
}

static void explain(const RunResult *run, const char *what, Bytes text) {
    if (text.size == 0)
        return;
    say("%s, in case %s:", what, run->name ?: "1");
    AUTO(buffer_clear) Buffer escaped = {0};
    text_append_escaped(&escaped, text, "\n\t");
    fprintf(stderr, "%s%s", escaped.data, text.data[text.size - 1] == '\n' ? "" : "\n");
}

void case_table_print(const Result *result) {
    print_rows(result);
    if (result->run.score.set)
        printf("Score %.6g: %lld of %lld cases passed\n", result->run.score.value,
               (long long)result->cases_passed, (long long)result->cases_judged);
    fflush(stdout);
    bool checker_failed = text_equal(result->run.reason, "checker_failed");
    FOR_EACH (run, result->cases) {
        if (checker_failed && run->checker_message && !status_is_verdict(run->status))
            explain(run, "the checker's words", bytes_of(run->checker_message));
        if (!checker_failed && has_failed(run)) {
            explain(run, "stderr", run->err.kept);
            break;
        }
    }
    if (!status_is_verdict(result->run.status))
        say("%s: %s", status_name(result->run.status), result->run.message ?: "");
}
