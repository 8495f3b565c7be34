#include "common/model/audit.h"
#include "common/model/shape.h"

#define FIELDS(...) ((const Field[]){__VA_ARGS__, {0}})
#define RECORD(Type, ...)                                                                          \
    { KIND_RECORD, sizeof(Type), FIELDS(__VA_ARGS__) }
#define TOP_RECORD(Type, ...)                                                                      \
    { KIND_RECORD, sizeof(Type), FIELDS(__VA_ARGS__), .has_arena = true }
#define ENUM(...)                                                                                  \
    {                                                                                              \
        KIND_ENUM, .symbols = (const char *const[]) {                                              \
            __VA_ARGS__, NULL                                                                      \
        }                                                                                          \
    }
#define ARRAY_OF(Type, item)                                                                       \
    &(const Shape) {                                                                               \
        KIND_ARRAY, sizeof(Type), .inner = &(item)                                                 \
    }
#define POINTER_TO(record)                                                                         \
    &(const Shape) {                                                                               \
        KIND_POINTER, .inner = &(record)                                                           \
    }
/* A field that has the same name in the struct and on the wire. */
#define FIELD(Type, member, ...)                                                                   \
    { #member, offsetof(Type, member), __VA_ARGS__ }

// clang-format off
static const Shape boolean = {KIND_BOOL}, whole = {KIND_LONG}, maybe_whole = {KIND_MAYBE_LONG},
                   duration = {KIND_DURATION}, size = {KIND_SIZE}, moment = {KIND_TIME},
                   maybe_number = {KIND_MAYBE_DOUBLE}, text = {KIND_TEXT}, source = {KIND_SOURCE},
                   output = {KIND_OUTPUT}, binary = {KIND_BINARY}, content = {KIND_CONTENT};

const Shape json_content_shape = {KIND_CONTENT};

static const Shape strings = {KIND_ARRAY, sizeof(char *), .inner = &text};
static const Shape pairs = {KIND_MAP, sizeof(Pair), .inner = &text,
                            .inner_offset = offsetof(Pair, value)};

static const Shape runtimes = ENUM("native", "gvisor");
static const Shape lanes = ENUM("batch", "interactive");
static const Shape comparisons = ENUM("tokens", "exact", "float", "lines");
static const Shape lockfile_kinds = ENUM("pip", "npm", "uv", "pylock");
static const Shape protocols = ENUM("testlib", "kattis");
static const Shape test_statuses = ENUM("error", "passed", "failed", "skipped");
static const Shape call_kinds = ENUM("exec", "python", "read", "write", "upload", "download",
                                     "save");
static const Shape faults = ENUM("platform", "none", "program", "request");
static const Shape statuses = ENUM("error", "ok", "failed", "signaled", "timeout", "cpu_limit",
                                   "memory_limit", "build_failed", "wrong_answer", "rejected",
                                   "cancelled", "skipped");

const Shape limits_shape = RECORD(Limits,
    FIELD(Limits, timeout_ms, &duration, "timeout"),
    FIELD(Limits, cpu_time_ms, &duration, "cpu_time"),
    FIELD(Limits, cpus, &maybe_number),
    FIELD(Limits, memory_bytes, &size, "memory"),
    FIELD(Limits, processes, &maybe_whole),
    FIELD(Limits, scratch_bytes, &size, "scratch"),
    FIELD(Limits, output_bytes, &size, "output"),
    FIELD(Limits, stack_bytes, &size, "stack"),
    FIELD(Limits, disk_bytes, &size, "disk"));

const Shape job_file_shape = RECORD(JobFile,
    FIELD(JobFile, content, &content),
    FIELD(JobFile, executable, &boolean),
    FIELD(JobFile, writable, &boolean));

static const Shape job_files = {KIND_MAP, sizeof(JobFile), .inner = &job_file_shape};

static const Shape job_case = RECORD(JobCase,
    {"stdin", offsetof(JobCase, input), &content},
    FIELD(JobCase, args, &strings),
    FIELD(JobCase, expected_stdout, &content),
    FIELD(JobCase, name, &text),
    FIELD(JobCase, files, &job_files),
    FIELD(JobCase, limits, &limits_shape),
    FIELD(JobCase, call, &json_content_shape),
    FIELD(JobCase, expected, &json_content_shape));

static const Shape checker = RECORD(JobChecker,
    FIELD(JobChecker, language, &text),
    FIELD(JobChecker, code, &source),
    FIELD(JobChecker, files, &job_files),
    FIELD(JobChecker, args, &strings),
    FIELD(JobChecker, limits, &limits_shape),
    FIELD(JobChecker, protocol, &protocols),
    FIELD(JobChecker, interactive, &boolean));

static const Shape lockfile = RECORD(Lockfile,
    FIELD(Lockfile, kind, &lockfile_kinds),
    FIELD(Lockfile, text, &text));

static const Shape snapshot = RECORD(Snapshot,
    FIELD(Snapshot, from, &text),
    FIELD(Snapshot, save, &boolean));

static const Shape episode = RECORD(EpisodeTerms,
    FIELD(EpisodeTerms, idle_timeout_ms, &duration, "idle_timeout"),
    FIELD(EpisodeTerms, lifetime_ms, &duration, "lifetime"));

const Shape job_shape = TOP_RECORD(Job,
    FIELD(Job, id, &text),
    FIELD(Job, batch, &text),
    FIELD(Job, session, &text),
    FIELD(Job, labels, &pairs),
    FIELD(Job, language, &text),
    FIELD(Job, code, &source),
    FIELD(Job, args, &strings),
    FIELD(Job, argv, &strings),
    FIELD(Job, files, &job_files),
    {"stdin", offsetof(Job, input), &content},
    FIELD(Job, env, &pairs),
    FIELD(Job, secrets, &strings),
    FIELD(Job, image, &text),
    FIELD(Job, runtime, &runtimes),
    FIELD(Job, untrusted, &boolean),
    FIELD(Job, limits, &limits_shape),
    FIELD(Job, build_limits, &limits_shape),
    FIELD(Job, total_timeout_ms, &duration, "total_timeout"),
    FIELD(Job, scratch_exec, &boolean),
    FIELD(Job, allow_hosts, &strings),
    FIELD(Job, lockfile, &lockfile),
    FIELD(Job, collect, &strings),
    FIELD(Job, cases, ARRAY_OF(JobCase, job_case)),
    FIELD(Job, compare, &comparisons),
    FIELD(Job, tolerance, &maybe_number),
    FIELD(Job, stop_on_failure, &boolean),
    FIELD(Job, end_marker, &text),
    FIELD(Job, snapshot, &snapshot),
    FIELD(Job, lane, &lanes),
    FIELD(Job, max_attempts, &maybe_whole),
    FIELD(Job, deadline_ms, &moment, "deadline"),
    FIELD(Job, warm, &boolean),
    FIELD(Job, replay_of, &text),
    FIELD(Job, loose_integers, &boolean),
    FIELD(Job, ignore_case, &boolean),
    FIELD(Job, build_args, &strings),
    FIELD(Job, checker, &checker),
    FIELD(Job, entry_point, &text),
    FIELD(Job, max_timeouts, &maybe_whole),
    FIELD(Job, junit, &text),
    FIELD(Job, tenant, &text),
    FIELD(Job, episode, POINTER_TO(episode)),
    FIELD(Job, stream, &boolean),
    FIELD(Job, cold, &boolean),
    FIELD(Job, user, &text),
    FIELD(Job, writable_root, &boolean),
    FIELD(Job, workdir, &text));

#define RUN_FIELDS(at)                                                                             \
    {"status", (at) + offsetof(RunResult, status), &statuses},                                     \
    {"fault", (at) + offsetof(RunResult, fault), &faults},                                         \
    {"reason", (at) + offsetof(RunResult, reason), &text},                                         \
    {"message", (at) + offsetof(RunResult, message), &text},                                       \
    {"exit_code", (at) + offsetof(RunResult, exit_code), &maybe_whole},                            \
    {"signal", (at) + offsetof(RunResult, signal), &maybe_whole},                                  \
    {"stdout", (at) + offsetof(RunResult, out.kept), &output},                                     \
    {"stdout_bytes", (at) + offsetof(RunResult, out.total_bytes), &whole},                         \
    {"stdout_truncated", (at) + offsetof(RunResult, out.truncated), &boolean},                     \
    {"stderr", (at) + offsetof(RunResult, err.kept), &output},                                     \
    {"stderr_bytes", (at) + offsetof(RunResult, err.total_bytes), &whole},                         \
    {"stderr_truncated", (at) + offsetof(RunResult, err.truncated), &boolean},                     \
    {"limits_hit", (at) + offsetof(RunResult, limits_hit), &strings},                              \
    {"wall_ms", (at) + offsetof(RunResult, wall_ms), &whole},                                      \
    {"cpu_ms", (at) + offsetof(RunResult, cpu_ms), &whole},                                        \
    {"peak_memory_bytes", (at) + offsetof(RunResult, peak_memory_bytes), &whole}

const Shape run_shape = RECORD(RunResult, RUN_FIELDS(0),
    FIELD(RunResult, name, &text),
    FIELD(RunResult, score, &maybe_number),
    FIELD(RunResult, checker_message, &text),
    FIELD(RunResult, returned, &text));

static const Shape test_result = RECORD(TestResult,
    FIELD(TestResult, name, &text),
    FIELD(TestResult, status, &test_statuses),
    FIELD(TestResult, message, &text));

static const Shape result_file = RECORD(ResultFile,
    FIELD(ResultFile, path, &text),
    FIELD(ResultFile, size, &whole),
    FIELD(ResultFile, sha256, &text),
    FIELD(ResultFile, data, &binary, "base64"),
    FIELD(ResultFile, blob, &text));

static const Shape skipped_file = RECORD(SkippedFile,
    FIELD(SkippedFile, path, &text),
    FIELD(SkippedFile, reason, &text));

static const Shape connection = RECORD(Connection,
    FIELD(Connection, host, &text),
    FIELD(Connection, port, &whole),
    FIELD(Connection, allowed, &boolean),
    FIELD(Connection, bytes_sent, &whole),
    FIELD(Connection, bytes_received, &whole),
    FIELD(Connection, reason, &text));

static const Shape record_source = RECORD(Source,
    FIELD(Source, topic, &text),
    FIELD(Source, partition, &whole),
    FIELD(Source, offset, &whole));

const Shape result_shape = TOP_RECORD(Result,
    FIELD(Result, id, &text),
    FIELD(Result, batch, &text),
    FIELD(Result, session, &text),
    FIELD(Result, labels, &pairs),
    RUN_FIELDS(offsetof(Result, run)),
    FIELD(Result, queue_ms, &whole),
    FIELD(Result, files, ARRAY_OF(ResultFile, result_file)),
    FIELD(Result, skipped_files, ARRAY_OF(SkippedFile, skipped_file)),
    FIELD(Result, connections, ARRAY_OF(Connection, connection)),
    FIELD(Result, build, POINTER_TO(run_shape)),
    FIELD(Result, cases, ARRAY_OF(RunResult, run_shape)),
    FIELD(Result, snapshot, &text),
    FIELD(Result, cut_to_fit, &boolean),
    FIELD(Result, attempt, &whole),
    FIELD(Result, worker, &text),
    FIELD(Result, warm, &boolean),
    FIELD(Result, cold_reason, &text),
    FIELD(Result, runtime, &runtimes),
    FIELD(Result, image_digest, &text),
    FIELD(Result, job_sha256, &text),
    FIELD(Result, source, &record_source),
    FIELD(Result, duplicate, &boolean),
    FIELD(Result, replay_of, &text),
    FIELD(Result, overflow, &text),
    {"score", offsetof(Result, run.score), &maybe_number},
    FIELD(Result, cases_passed, &whole),
    FIELD(Result, cases_judged, &whole),
    FIELD(Result, tests, ARRAY_OF(TestResult, test_result)),
    FIELD(Result, tenant, &text),
    FIELD(Result, build_reused, &boolean));

static const Shape policy = RECORD(AuditPolicy,
    FIELD(AuditPolicy, image, &text),
    FIELD(AuditPolicy, runtime, &runtimes),
    FIELD(AuditPolicy, untrusted, &boolean),
    FIELD(AuditPolicy, scratch_exec, &boolean),
    FIELD(AuditPolicy, allow_hosts, &strings),
    FIELD(AuditPolicy, secrets, &strings),
    FIELD(AuditPolicy, packages_digest, &text),
    FIELD(AuditPolicy, total_timeout_ms, &duration, "total_timeout"));

static const Shape attempt = RECORD(Attempt,
    FIELD(Attempt, attempt, &whole),
    FIELD(Attempt, worker, &text),
    FIELD(Attempt, started_ms, &maybe_whole),
    FIELD(Attempt, reason, &text),
    FIELD(Attempt, message, &text));

const Shape call_shape = RECORD(EpisodeCall,
    FIELD(EpisodeCall, kind, &call_kinds),
    FIELD(EpisodeCall, command, &text),
    FIELD(EpisodeCall, argv, &strings),
    FIELD(EpisodeCall, code, &source),
    FIELD(EpisodeCall, path, &text),
    FIELD(EpisodeCall, name, &text),
    FIELD(EpisodeCall, data, &content),
    FIELD(EpisodeCall, mode, &maybe_whole),
    FIELD(EpisodeCall, cwd, &text),
    FIELD(EpisodeCall, env, &pairs),
    FIELD(EpisodeCall, user, &text),
    FIELD(EpisodeCall, timeout_ms, &duration, "timeout"),
    FIELD(EpisodeCall, limit_bytes, &size, "limit"),
    FIELD(EpisodeCall, stream, &boolean),
    FIELD(EpisodeCall, interactive, &boolean),
    FIELD(EpisodeCall, terminal, &boolean),
    FIELD(EpisodeCall, rows, &maybe_whole),
    FIELD(EpisodeCall, columns, &maybe_whole));

const Shape call_record_shape = RECORD(CallRecord,
    FIELD(CallRecord, call, &call_shape),
    FIELD(CallRecord, started_ms, &maybe_whole),
    FIELD(CallRecord, status, &text),
    FIELD(CallRecord, reason, &text),
    FIELD(CallRecord, exit_code, &maybe_whole),
    FIELD(CallRecord, signal, &maybe_whole),
    FIELD(CallRecord, wall_ms, &maybe_whole),
    {"stdout", offsetof(CallRecord, out), &source},
    {"stderr", offsetof(CallRecord, err), &source},
    FIELD(CallRecord, output_sha256, &text));

const Shape audit_shape = TOP_RECORD(Audit,
    FIELD(Audit, job, POINTER_TO(job_shape)),
    FIELD(Audit, result, POINTER_TO(result_shape)),
    FIELD(Audit, code_sha256, &text),
    FIELD(Audit, input_sha256, &text),
    FIELD(Audit, output_sha256, &text),
    FIELD(Audit, image_digest, &text),
    FIELD(Audit, limits, &limits_shape),
    FIELD(Audit, build_limits, &limits_shape),
    FIELD(Audit, policy, &policy),
    FIELD(Audit, submitted_ms, &maybe_whole),
    FIELD(Audit, started_ms, &maybe_whole),
    FIELD(Audit, finished_ms, &maybe_whole),
    FIELD(Audit, attempts, ARRAY_OF(Attempt, attempt)),
    FIELD(Audit, shell, &boolean),
    FIELD(Audit, version, &text),
    FIELD(Audit, overflow, &text),
    FIELD(Audit, calls, ARRAY_OF(CallRecord, call_record_shape)));
// clang-format on

const char *runtime_name(Runtime runtime) {
    return runtimes.symbols[runtime];
}

const char *lane_name(Lane lane) {
    return lanes.symbols[lane];
}

const char *test_status_name(TestStatus status) {
    return test_statuses.symbols[status];
}

const char *call_kind_name(CallKind kind) {
    return call_kinds.symbols[kind];
}

const char *status_name(Status status) {
    return statuses.symbols[status];
}
