/* A result, as schemas/result.avsc describes it. Memory is held as in a Job. */
#pragma once

#include "common/model/job.h"

/* STATUS_ERROR is first so that a result which nobody filled in is never a verdict. */
typedef enum Status {
    STATUS_ERROR,
    STATUS_OK,
    STATUS_FAILED,
    STATUS_SIGNALED,
    STATUS_TIMEOUT,
    STATUS_CPU_LIMIT,
    STATUS_MEMORY_LIMIT,
    STATUS_BUILD_FAILED,
    STATUS_WRONG_ANSWER,
    STATUS_REJECTED,
    STATUS_CANCELLED,
    STATUS_SKIPPED,
} Status;

enum { STATUS_COUNT = STATUS_SKIPPED + 1 };

typedef enum Fault { FAULT_PLATFORM, FAULT_NONE, FAULT_PROGRAM, FAULT_REQUEST } Fault;

typedef struct Stream {
    Bytes kept;
    int64_t total_bytes;
    bool truncated;
} Stream;

/* What the job as a whole, its build and each of its cases report alike. */
typedef struct RunResult {
    Status status;
    Fault fault;
    const char *reason;
    const char *message;
    MaybeLong exit_code;
    MaybeLong signal;
    Stream out;
    Stream err;
    Strings limits_hit;
    int64_t wall_ms;
    int64_t cpu_ms;
    int64_t peak_memory_bytes;
    MaybeDouble score; /* From 0 to 1. Unset if nothing was judged, or there is no verdict. */
    /* Only a case has these. */
    const char *name;
    const char *checker_message;
    const char *returned; /* JSON. */
} RunResult;

typedef enum TestStatus { TEST_ERROR, TEST_PASSED, TEST_FAILED, TEST_SKIPPED } TestStatus;

/* One test of a JUnit report. */
typedef struct TestResult {
    const char *name;
    TestStatus status;
    const char *message;
} TestResult;

typedef LIST(TestResult) TestResults;

typedef struct ResultFile {
    const char *path;
    int64_t size;
    const char *sha256;
    Bytes data; /* `base64` in JSON. Absent when `blob` is set. */
    const char *blob;
} ResultFile;

typedef struct SkippedFile {
    const char *path;
    const char *reason;
} SkippedFile;

typedef struct Connection {
    const char *host;
    int64_t port;
    bool allowed;
    int64_t bytes_sent;
    int64_t bytes_received;
    const char *reason; /* Why it was refused or cut short. */
} Connection;

typedef LIST(Connection) Connections;

typedef struct Source {
    const char *topic; /* NULL: the job did not come from Kafka. */
    int64_t partition;
    int64_t offset;
} Source;

typedef struct Result {
    Arena arena;
    const char *id;
    const char *batch;
    const char *session;
    Pairs labels;
    const char *tenant;

    RunResult run; /* On the wire, its fields are the result's own. */
    int64_t queue_ms;
    LIST(ResultFile) files;
    LIST(SkippedFile) skipped_files;
    Connections connections;
    RunResult *build;
    bool build_reused;
    LIST(RunResult) cases;
    int64_t cases_passed, cases_judged;
    TestResults tests;
    const char *snapshot;
    bool cut_to_fit;

    int64_t attempt;
    const char *worker;
    bool warm;
    const char *cold_reason; /* Why a job that might have been warm was not. */
    Runtime runtime;
    const char *image_digest;
    const char *job_sha256;
    Source source;
    bool duplicate;
    const char *replay_of;
    const char *overflow; /* The blob that holds the whole result, if this is its short form. */
} Result;

/*
 * Echoes the job's id, batch, session, labels, tenant, runtime and replay_of, and sets job_sha256.
 * `job` may be NULL or invalid: what is too large to echo is left out.
 */
Result *result_new(const Job *job);
Result *result_copy(const Result *result);
void result_free(Result *result);
DEFINE_AUTO(Result, result_free)

/* Sets the status, the fault that goes with it, the reason and the message. */
void run_result_set(Arena *arena, RunResult *run, Status status, const char *reason,
                    const char *format, ...) PRINTF(5);
#define result_set(result, ...) run_result_set(&(result)->arena, &(result)->run, __VA_ARGS__)
/* Rejects the job, and is false. */
#define result_refuse(result, ...) (result_set(result, STATUS_REJECTED, __VA_ARGS__), false)

/* The bytes kept of every stream: the run's, the build's and the cases'. */
size_t result_output_bytes(Result *result);
/* Cuts the middle out of the longest streams until all together have at most `max_bytes`. */
void result_cut_output(Result *result, size_t max_bytes);
/* Keeps the output within RESULT_MAX_BYTES, and notes a cut in `cut_to_fit` and the message. */
void result_fit(Result *result);
/* Adds a sentence to the message. */
void result_add_note(Result *result, const char *sentence);

/* Every field is present, null where it does not apply. */
json_t *result_to_json(const Result *result);

const char *status_name(Status status);
const char *test_status_name(TestStatus status);
Fault status_fault(Status status);
/* Whether it says something of the program, and so binds the job's identity. */
bool status_is_verdict(Status status);
