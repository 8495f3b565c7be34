/*
 * A job, as schemas/job.avsc describes it. Absent text is NULL. Whatever a job points to is in
 * its arena or outlives it, and decoded Bytes have a NUL after them.
 */
#pragma once

#include <jansson.h>

#include "common/base/digest.h"
#include "common/model/value.h"

enum {
    JOB_MAX_NAME_BYTES = 256, /* id, batch, session, language, image. */
    JOB_MAX_USER_BYTES = 65,  /* USER:GROUP. */
    JOB_MAX_LABELS = 64,
    JOB_MAX_LABEL_BYTES = 4096,
    JOB_MAX_FILES = 10000, /* In the job, in its checker, and in each case. */
    JOB_MAX_PATH_BYTES = 1024,
    JOB_MAX_CASES = 10000,
    JOB_MAX_CASE_ARGUMENTS = 100000,     /* In all cases together. */
    JOB_MAX_LIST_ITEMS = 4096,           /* Any other list or map. */
    JOB_MAX_ARGUMENT_BYTES = 128 * 1023, /* One argument or variable: just under Linux's bound. */
    JOB_MAX_ATTEMPTS = 100,
};

typedef enum Lane { LANE_BATCH, LANE_INTERACTIVE } Lane;
enum { LANE_COUNT = LANE_INTERACTIVE + 1 };
typedef enum Compare { COMPARE_TOKENS, COMPARE_EXACT, COMPARE_FLOAT, COMPARE_LINES } Compare;
typedef enum LockfileKind { LOCKFILE_PIP, LOCKFILE_NPM, LOCKFILE_UV, LOCKFILE_PYLOCK } LockfileKind;
typedef enum CheckerProtocol { PROTOCOL_TESTLIB, PROTOCOL_KATTIS } CheckerProtocol;

typedef struct JobFile {
    const char *path;
    Content content;
    bool executable;
    bool writable;
} JobFile;

typedef LIST(JobFile) JobFiles;

typedef struct JobCase {
    Content input; /* `stdin` on the wire. */
    Strings args;
    Content expected_stdout; /* Unset: the output is not compared. */
    const char *name;
    JobFiles files;
    Limits limits;
    Content call;     /* JSON: the list of arguments for the job's entry point. */
    Content expected; /* JSON: what that must return. */
} JobCase;

typedef struct JobChecker {
    const char *language; /* NULL: no checker. */
    Bytes code;
    JobFiles files;
    Strings args;
    Limits limits;
    CheckerProtocol protocol;
    bool interactive;
} JobChecker;

typedef struct Lockfile {
    LockfileKind kind;
    const char *text; /* NULL: no lockfile. */
} Lockfile;

typedef struct Snapshot {
    const char *from;
    bool save;
} Snapshot;

typedef struct EpisodeTerms {
    MaybeLong idle_timeout_ms;
    MaybeLong lifetime_ms;
} EpisodeTerms;

typedef struct Job {
    Arena arena;
    const char *id;
    const char *batch;
    const char *session;
    Pairs labels;
    const char *tenant;

    const char *language;
    Bytes code;
    Strings args;
    Strings argv;
    Strings build_args;
    JobFiles files;
    Content input; /* `stdin` on the wire. */
    Pairs env;
    Strings secrets;

    const char *image;
    const char *user;
    bool writable_root;
    const char *workdir;
    Runtime runtime;
    bool untrusted;
    Limits limits;
    Limits build_limits;
    MaybeLong total_timeout_ms;
    bool scratch_exec;
    Strings allow_hosts;
    Lockfile lockfile;
    Strings collect;

    LIST(JobCase) cases;
    Compare compare;
    MaybeDouble tolerance; /* For COMPARE_FLOAT. */
    bool loose_integers;   /* The tolerance applies between two integers too. */
    bool ignore_case;
    JobChecker checker;
    const char *entry_point;
    const char *junit;
    MaybeLong max_timeouts;
    bool stop_on_failure;
    const char *end_marker;
    Snapshot snapshot;
    EpisodeTerms *episode; /* NULL: the job runs one program. */
    bool stream;

    Lane lane;
    MaybeLong max_attempts;
    MaybeLong deadline_ms; /* Since 1970. */
    bool warm, cold;       /* With neither, the worker chooses. */
    const char *replay_of;
} Job;

Job *job_new(void);
/* Shares nothing with the original. */
Job *job_copy(const Job *job);
void job_free(Job *job);
DEFINE_AUTO(Job, job_free)

/*
 * The checks that hold on every worker: one program, safe paths, positive limits, well-formed
 * names. A worker's own policy (ceilings, languages, images, hosts) is not checked here.
 * The error reads "FIELD: cause".
 */
int job_validate(const Job *job, Error *error);

typedef LIST(Content *) JobInputs;
/* Everything in the job that a blob can stand for. */
JobInputs job_inputs_largest_first(Job *job);
/* A new string that no other batch and id give. */
char *job_name(const char *batch, const char *id);

/* Whether the case has an expected output, an expected value or a checker. */
bool job_judges_case(const Job *job, const JobCase *test);

/* `max_attempts`, or its default. */
int job_max_attempts(const Job *job);

/* The hash of the job's content: all but id, batch, labels, lane, deadline and replay_of. */
Sha256 job_sha256(const Job *job);

/*
 * Reads the JSON form, forgiving numeric ids, null for an absent field and the like. It does not
 * validate. The error reads "FIELD: cause". Load `json` with json_exact_load.
 */
int job_from_json(const json_t *json, Job **job, Error *error);
/* The JSON form, without the fields that have their default. Write it with text_append_json. */
json_t *job_to_json(const Job *job);
json_t *limits_to_json(const Limits *limits);

const char *runtime_name(Runtime runtime);
const char *lane_name(Lane lane);
