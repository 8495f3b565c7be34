/* One call to an episode while it runs, and what all of an episode's calls share. */
#pragma once

#include "worker/run/episode/journal.h"
#include "worker/run/episode/link.h"
#include "worker/run/step/context.h"
#include "worker/run/step/output.h"

enum { INTERPRETER_SLOT = 0 };

typedef struct Premises {
    const Job *job;
    StepContext *context;
    Jail *jail;
    ServeLink link;
    Mailbox *mailbox;
    CallJournal journal;
    const char *user; /* Of a call that names none. "" is the server's own. */
    bool has_interpreter;
} Premises;

typedef enum VisitStop {
    VISIT_GOES_ON,
    VISIT_TIMED_OUT,
    VISIT_CANCELLED,
    VISIT_TOO_LARGE,
    VISIT_HOST_FAILED,
} VisitStop;

typedef struct Visit {
    Premises *premises;
    json_t *request;
    Arena arena;
    EpisodeCall call;
    unsigned slot;
    size_t index; /* In the journal. */
    int64_t started_ms, timeout_ms, limit_bytes;
    int64_t due_ms;     /* When it is next stopped, or stopped harder. */
    int64_t heard_ms;   /* From its caller. */
    int64_t stalled_ms; /* For which other calls kept the episode from hearing it. */
    int stops;          /* How many have been sent. */
    VisitStop stop;
    JailGauges before;

    BlobHold *blobs;
    int input_fd;
    int64_t input_size, input_sent;
    uint64_t input_mark; /* The link has sent the last piece once it has sent this much. */
    bool input_is_whole, input_is_away;

    Output output;
    Trickle trickle;
    int data_fd; /* What a read or a download has given. */
    int64_t data_size;
    Buffer answer; /* The interpreter's. */
    ServeEnd end;
    bool has_ended;
} Visit;

static inline bool visit_is_on_files(const Visit *visit) {
    return visit->call.kind != CALL_EXEC && visit->call.kind != CALL_PYTHON;
}
