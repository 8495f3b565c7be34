/*
 * Between the worker and an episode's command server. The server is the jail's command, with no
 * more rights than the job, so the worker believes nothing that it says. They share one byte
 * stream, the server's stdin, which carries frames and no descriptors.
 *
 *     worker → server   START, then INPUT, RESIZE, MARK, INTERRUPT or KILL for that slot
 *     server → worker   READY once; for each slot STDOUT, STDERR, SIDE and TAKEN, and last END
 */
#pragma once

#include "worker/jail/protocol/terms.h"

#define SERVE_PROGRAM JAIL_HOOKS "/serve"

enum {
    SERVE_SLOTS = 64, /* Tasks at once. */
    SERVE_CHUNK_BYTES = 64 * 1024,
    SERVE_OWN_PROCESSES = 2, /* The server, and a task's minder. */
};

typedef enum ServeType {
    SERVE_READY,
    SERVE_STDOUT,
    SERVE_STDERR,
    SERVE_SIDE,  /* From descriptor 3. It follows what was written before it to the other two. */
    SERVE_TAKEN, /* The task has the last INPUT, or will never read it. */
    SERVE_END,   /* A ServeEnd. */

    SERVE_START,     /* A ServeStart, then a plan whose argv is the user, the cwd and the words. */
    SERVE_INPUT,     /* At most a chunk, and one at a time. An empty one is the end. */
    SERVE_RESIZE,    /* Rows and columns, as two uint16_t. */
    SERVE_MARK,      /* The task's present descendants are to survive the next two. */
    SERVE_INTERRUPT, /* Kills its descendants, and sends it SIGINT. */
    SERVE_KILL,      /* Kills it and its descendants. */
} ServeType;

typedef struct ServeFrame {
    uint16_t type, slot;
    uint32_t size; /* Of what follows. */
} ServeFrame;

/* The words of all but a command are a path, and a name for when that is a folder, or "". */
typedef enum ServeTask {
    SERVE_TASK_COMMAND,
    SERVE_TASK_SHELL, /* bash, or else sh, is given the words. */
    SERVE_TASK_READ,  /* To stdout. */
    SERVE_TASK_WRITE, /* From stdin. */
    SERVE_TASK_PACK,  /* A folder's entries, to stdout. */
    SERVE_TASK_UNPACK,
} ServeTask;

typedef struct ServeStart {
    uint64_t limit_bytes; /* For READ. */
    int32_t mode;         /* For WRITE. -1 leaves it be. */
    uint16_t task;
    uint16_t rows, columns; /* 0: no terminal. */
    uint16_t has_side;
} ServeStart;

typedef enum ServeStage {
    SERVE_STAGE_NONE,
    SERVE_STAGE_PROCESS,
    SERVE_STAGE_USER,
    SERVE_STAGE_FOLDER,
    SERVE_STAGE_EXEC,
    SERVE_STAGE_FILE, /* The path is on stderr. */
} ServeStage;

typedef struct ServeEnd {
    int32_t wait_status;
    int32_t failed_stage, failure_errno;
    int32_t mode; /* Of the file that was read. */
} ServeEnd;

/* A folder is a run of these, each followed by its relative path, and then by its content. */
typedef struct ServeEntry {
    uint64_t size;
    int64_t mtime_s;
    uint32_t mode; /* With the file's type. A link's content is its target; a hard one has none. */
    uint32_t path_size;
} ServeEntry;
