/* A call to an episode, and its entry in the audit record. Memory is held as in a Job. */
#pragma once

#include "common/model/result.h"

#define CALL_INLINE_MAX_BYTES (256 * KIB)  /* Larger data travels through the blob store. */
#define CALL_STORELESS_MAX_BYTES (4 * MIB) /* Or this, where the two ends may not share one. */
#define CALL_EXCERPT_BYTES (2 * KIB)       /* Of each stream, in the audit record. */
#define CALL_DATA_MAX_BYTES GIB
#define CALL_MESSAGE_MAX_BYTES (12 * MIB)

typedef enum CallKind {
    CALL_EXEC,
    CALL_PYTHON,
    CALL_READ,
    CALL_WRITE,
    CALL_UPLOAD,
    CALL_DOWNLOAD,
    CALL_SAVE,
} CallKind;

typedef struct EpisodeCall {
    CallKind kind;
    const char *command; /* For a shell. */
    Strings argv;
    Bytes code;
    const char *path;
    const char *name; /* If `path` is a folder already, the target is this name in it. */
    Content data;     /* A command's stdin, a file's content, or a folder as a tar archive. */
    MaybeLong mode;
    const char *cwd;
    Pairs env;
    const char *user;
    MaybeLong timeout_ms;
    MaybeLong limit_bytes; /* On the output that is kept, or on what is read. */
    bool stream;           /* Output is sent as it comes, too. */
    bool interactive;      /* More stdin follows, in messages of its own. */
    bool terminal;
    MaybeLong rows, columns;
} EpisodeCall;

typedef struct CallRecord {
    EpisodeCall call;
    MaybeLong started_ms;
    const char *status; /* NULL if the call never ended. */
    const char *reason;
    MaybeLong exit_code, signal, wall_ms;
    Bytes out, err; /* The start and the end of each. */
    const char *output_sha256;
} CallRecord;

typedef LIST(CallRecord) CallRecords;

/* Reads the JSON form into a zeroed call, and checks it. The error reads "FIELD: cause". */
int call_from_json(const json_t *json, Arena *arena, EpisodeCall *call, Error *error);
json_t *call_to_json(const EpisodeCall *call);
const char *call_kind_name(CallKind kind);

/* One line of JSON, which the caller frees. A later line for a number replaces an earlier one. */
char *call_record_line(const CallRecord *record, size_t index);
/* Puts such a line in its place. One that is damaged, or that would leave a gap, is passed over. */
void call_records_take_line(CallRecords *records, Bytes line, Arena *arena);

/* The fields of a result that a reply to a call has. */
json_t *call_reply_of(const RunResult *run);
/* A reply that has only a status, a reason and a message. */
json_t *call_reply_new(Status status, const char *reason, const char *format, ...) PRINTF(3);
/* Replies for an address that nobody answers at. */
json_t *call_reply_unknown(const char *address);
json_t *call_reply_lost(const char *address);

/* Where calls reach a job: ID or TENANT/ID for an episode, and else BATCH/ID. */
const char *job_address(const Job *job, Arena *arena);
/* The same from its parts. `scope` is the tenant, the batch or NULL. */
const char *address_of(const char *scope, const char *id, Arena *arena);
