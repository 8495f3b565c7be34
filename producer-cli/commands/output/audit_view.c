#include "producer-cli/commands/output/audit_view.h"

#include <string.h>

#include "common/base/text.h"
#include "producer-cli/client/report/audit_list.h"
#include "producer-cli/commands/output/print.h"

enum { PREVIEW_BYTES = 60, INPUT_SHOWN_MAX_BYTES = 4096 };

static const char *or_dash(const char *text) {
    return text ? text : "-";
}

static void field(const char *name, const char *value) {
    if (value && value[0])
        print_line("%-14s %s", name, value);
}

static void append_words(Buffer *out, Strings words) {
    FOR_EACH (word, words) {
        AUTO(free) char *quoted = shell_quote(*word);
        buffer_printf(out, "%s%s", word == words.items ? "" : " ", quoted);
    }
}

static void words_field(const char *name, Strings words) {
    AUTO(buffer_clear) Buffer text = {0};
    append_words(&text, words);
    field(name, text.data);
}

static void pairs_field(const char *name, Pairs pairs) {
    FOR_EACH (pair, pairs)
        print_line("%-14s %s=%s", name, pair->name, pair->value);
}

/* Each line is behind a bar, so that no text of the job can pass for a field. */
static void block(const char *title, Bytes text) {
    if (text.size == 0)
        return;
    print_line("%s:", title);
    for (const char *at = text.data, *end = at + text.size; at < end;) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        size_t size = (size_t)((line_end ? line_end : end) - at);
        fputs("  | ", stdout);
        print_escaped((Bytes){at, size}, "\t");
        putchar('\n');
        at += size + 1;
    }
}

static void input(const char *title, Content content) {
    Bytes bytes = content.bytes;
    if (content.blob)
        print_line("%s: blob %s", title, content.blob);
    if (!bytes.data)
        return;
    AUTO(free)
    char *heading = xasprintf("%s (%zu bytes, sha256 %s)", title, bytes.size, sha256_of(bytes).hex);
    if (bytes.size && bytes.size <= INPUT_SHOWN_MAX_BYTES && utf8_is_valid(bytes))
        block(heading, bytes);
    else
        print_line("%s", heading);
}

static void files(const char *title, JobFiles list) {
    FOR_EACH (file, list) {
        AUTO(free) char *heading = xasprintf("%s %s", title, file->path);
        input(heading, file->content);
    }
}

static void json_field(const char *name, const json_t *value) {
    AUTO(buffer_clear) Buffer text = {0};
    if (value && !(json_is_object(value) && json_object_size(value) == 0))
        text_append_json(&text, value, JSON_ENCODE_ANY);
    field(name, json_string_value(value) ?: text.data);
}

static void limits_field(const char *name, const Limits *limits) {
    json_auto_t *json = limits_to_json(limits);
    json_field(name, json);
}

static void print_identity(const Audit *audit) {
    const Result *result = audit->result;
    field("Job", or_dash(result->id));
    field("Batch", result->batch);
    field("Session", result->session);
    field("Tenant", result->tenant);
    pairs_field("Label", result->labels);
    field("Replay of", result->replay_of);
    field("Time", time_text(audit_time_ms(audit)).text);
    print_line("%-14s %s, attempt %lld", "Worker", or_dash(result->worker),
               (long long)result->attempt);
    FOR_EACH (attempt, audit->attempts)
        print_line("%-14s %lld on %s: %s", "Earlier try", (long long)attempt->attempt,
                   or_dash(attempt->worker), or_dash(attempt->message));
    if (result->source.topic)
        print_line("%-14s %s, partition %lld, offset %lld", "Source", result->source.topic,
                   (long long)result->source.partition, (long long)result->source.offset);
}

static void print_terms(const Audit *audit) {
    const AuditPolicy *policy = &audit->policy;
    if (policy->image)
        print_line("%-14s %s, %s%s%s", "Image", policy->image, runtime_name(policy->runtime),
                   policy->untrusted ? ", untrusted" : "", audit->result->warm ? ", warm" : "");
    const Limits *limits = &audit->limits;
    if (limits->timeout_ms.set)
        print_line("%-14s timeout %s, cpu_time %s, cpus %g, memory %s, processes %lld, scratch %s, "
                   "output %s",
                   "Limits", duration_text(limits->timeout_ms.value).text,
                   limits->cpu_time_ms.set ? duration_text(limits->cpu_time_ms.value).text : "none",
                   limits->cpus.value, size_text(limits->memory_bytes.value).text,
                   (long long)limits->processes.value, size_text(limits->scratch_bytes.value).text,
                   size_text(limits->output_bytes.value).text);
    words_field("Allowed hosts", policy->allow_hosts);
    words_field("Secrets", policy->secrets);
    field("Packages", policy->packages_digest);
    field("Image digest", audit->image_digest);
    field("Code SHA-256", audit->code_sha256);
    field("Input SHA-256", audit->input_sha256);
    field("Output SHA-256", audit->output_sha256);
}

static void print_judging(const Job *job) {
    json_auto_t *rules = job_to_json(&(Job){.compare = job->compare,
                                            .tolerance = job->tolerance,
                                            .loose_integers = job->loose_integers,
                                            .ignore_case = job->ignore_case,
                                            .max_timeouts = job->max_timeouts});
    field("Entry point", job->entry_point);
    json_field("Compare", json_object_get(rules, "compare"));
    json_field("Ignore case", json_object_get(rules, "ignore_case"));
    json_field("Max timeouts", json_object_get(rules, "max_timeouts"));
    field("JUnit report", job->junit);
    const JobChecker *checker = &job->checker;
    if (!checker->language)
        return;
    print_line("%-14s %s, %s", checker->interactive ? "Interactor" : "Checker", checker->language,
               checker->protocol == PROTOCOL_KATTIS ? "kattis" : "testlib");
    words_field("Checker args", checker->args);
    limits_field("Checker limits", &checker->limits);
    block("Checker code", checker->code);
    files("Checker file", checker->files);
}

static void print_case(const JobCase *test, size_t number) {
    AUTO(arena_clear) Arena arena = {0};
    field(arena_printf(&arena, "Case %zu name", number), test->name);
    words_field(arena_printf(&arena, "Case %zu args", number), test->args);
    limits_field(arena_printf(&arena, "Case %zu limits", number), &test->limits);
    files(arena_printf(&arena, "Case %zu file", number), test->files);
    input(arena_printf(&arena, "Case %zu stdin", number), test->input);
    input(arena_printf(&arena, "Case %zu call", number), test->call);
    input(arena_printf(&arena, "Case %zu expected", number),
          content_is_set(test->expected) ? test->expected : test->expected_stdout);
}

static void print_job(const Job *job) {
    field("Language", job->language);
    words_field("Command", job->argv);
    words_field("Arguments", job->args);
    words_field("Build args", job->build_args);
    pairs_field("Variable", job->env);
    field("From snapshot", job->snapshot.from);
    block("Code", job->code);
    input("Stdin", job->input);
    files("File", job->files);
    if (job->lockfile.text)
        input("Lockfile", (Content){bytes_of(job->lockfile.text)});
    print_judging(job);
    for (size_t i = 0; i < job->cases.count; i++)
        print_case(&job->cases.items[i], i + 1);
}

static void print_run(const char *title, const RunResult *run) {
    AUTO(buffer_clear) Buffer line = {0};
    buffer_printf(&line, "%s", status_name(run->status));
    if (run->exit_code.set)
        buffer_printf(&line, ", exit code %lld", (long long)run->exit_code.value);
    if (run->signal.set)
        buffer_printf(&line, ", signal %lld", (long long)run->signal.value);
    buffer_printf(&line, ", %lld ms wall, %lld ms CPU, %.1f MiB", (long long)run->wall_ms,
                  (long long)run->cpu_ms, (double)run->peak_memory_bytes / MIB);
    if (run->score.set)
        buffer_printf(&line, ", score %g", run->score.value);
    field(title, line.data);
    if (run->status != STATUS_OK)
        field("Message", run->message);
    block(run->out.truncated ? "Stdout (head and tail)" : "Stdout", run->out.kept);
    block(run->err.truncated ? "Stderr (head and tail)" : "Stderr", run->err.kept);
    block("Returned", bytes_of(run->returned ?: ""));
    block("Checker said", bytes_of(run->checker_message ?: ""));
}

static void print_result(const Result *result) {
    if (result->build)
        print_run("Build", result->build);
    for (size_t i = 0; i < result->cases.count; i++) {
        AUTO(free) char *title = xasprintf("Case %zu", i + 1);
        print_run(title, &result->cases.items[i]);
    }
    FOR_EACH (test, result->tests) {
        print_line("%-14s %s: %s", "Test", test_status_name(test->status), test->name);
        block("Its message", bytes_of(test->message ?: ""));
    }
    print_run("Status", &result->run);
    if (result->run.score.set)
        print_line("%-14s %g, %lld of %lld cases passed", "Score", result->run.score.value,
                   (long long)result->cases_passed, (long long)result->cases_judged);
    field("Duplicate", result->duplicate ? "not run again; this is the first result" : NULL);
    FOR_EACH (file, result->files)
        print_line("%-14s %s (%lld bytes, sha256 %s)", "Collected", file->path,
                   (long long)file->size, or_dash(file->sha256));
    FOR_EACH (file, result->skipped_files)
        print_line("%-14s %s: %s", "Not collected", file->path, file->reason);
    FOR_EACH (link, result->connections)
        print_line("%-14s %s:%lld %s, %lld bytes sent, %lld received", "Connection", link->host,
                   (long long)link->port, link->allowed ? "allowed" : "refused",
                   (long long)link->bytes_sent, (long long)link->bytes_received);
    field("Snapshot", result->snapshot);
}

static void print_call(const CallRecord *record, size_t number) {
    const EpisodeCall *call = &record->call;
    AUTO(buffer_clear) Buffer line = {0};
    buffer_printf(&line, "%s %s", call_kind_name(call->kind), call->path ?: "");
    append_words(&line, call->argv);
    AUTO(free) char *title = xasprintf("Call %zu", number);
    field(title, line.data);
    field("As user", call->user);
    field("In folder", call->cwd);
    pairs_field("Env", call->env);
    block("Command", bytes_of(call->command));
    block("Code", call->code);
    input("Data", call->data);
    line.size = 0;
    buffer_printf(&line, "%s", record->status ?: "it never ended");
    if (record->exit_code.set)
        buffer_printf(&line, ", exit code %lld", (long long)record->exit_code.value);
    if (record->wall_ms.set)
        buffer_printf(&line, ", %lld ms", (long long)record->wall_ms.value);
    field("Outcome", line.data);
    block("Stdout", record->out);
    block("Stderr", record->err);
    putchar('\n');
}

void audit_view_print(const Audit *audit) {
    print_identity(audit);
    print_terms(audit);
    putchar('\n');
    field("Shell", audit->shell ? "an interactive session" : NULL);
    if (audit->job)
        print_job(audit->job);
    else
        puts("The record does not hold the job: it was not readable, or too large.");
    putchar('\n');
    for (size_t i = 0; i < audit->calls.count; i++)
        print_call(&audit->calls.items[i], i + 1);
    print_result(audit->result);
}

void audit_view_line(const Audit *audit, Buffer *out) {
    const Result *result = audit->result;
    const Job *job = audit->job;
    AUTO(buffer_clear) Buffer line = {0};
    buffer_printf(&line, "%s  %-12s %6lld ms  %s  %s  %s", time_text(audit_time_ms(audit)).text,
                  status_name(result->run.status), (long long)result->run.wall_ms,
                  or_dash(result->batch), or_dash(result->id),
                  audit->shell        ? "(shell) "
                  : result->duplicate ? "(duplicate) "
                                      : "");
    size_t size_max = line.size + PREVIEW_BYTES;
    if (job && job->language) {
        buffer_printf(&line, "%s: ", job->language);
        buffer_append(&line, job->code.data,
                      job->code.size < PREVIEW_BYTES ? job->code.size : PREVIEW_BYTES);
    } else if (job && job->episode) {
        buffer_printf(&line, "(episode) %zu calls", audit->calls.count);
    } else if (job) {
        append_words(&line, job->argv);
    }
    if (line.size > size_max) {
        while (((unsigned char)line.data[size_max] & 0xc0) == 0x80) /* Inside a character. */
            size_max--;
        line.size = size_max;
        buffer_printf(&line, "...");
    }
    text_append_escaped(out, buffer_bytes(&line), "");
    buffer_append(out, "\n", 1);
}
