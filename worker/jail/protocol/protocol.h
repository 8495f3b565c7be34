/*
 * Messages between the worker, the launcher and the processes that the launcher makes. Each is one
 * packet of a fixed size, with descriptors in numbered slots. The receiver checks all of it.
 *
 *     worker → launcher   PREPARE, with one end of a new channel, which a keeper then serves
 *     keeper → worker     READY, STARTED (if it carries descriptors), OUTCOME, SHARED; or FAILED
 *     worker → keeper     OPEN, START, KILL, SHARE, RENEW; hanging up ends the jail
 */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "worker/jail/protocol/network.h"
#include "worker/jail/protocol/terms.h"

enum {
    JAIL_DIGEST_SIZE = 65,
    JAIL_LAUNCHER_FD = 3,
    JAIL_WARM_SIZE = 2048,
    JAIL_DOORS = 4,
    JAIL_NAMESPACES = 7,
};

typedef enum JailMessageType {
    JAIL_MESSAGE_HELLO,
    JAIL_MESSAGE_PREPARE,
    JAIL_MESSAGE_READY,
    JAIL_MESSAGE_START,
    JAIL_MESSAGE_STARTED,
    JAIL_MESSAGE_KILL,
    JAIL_MESSAGE_OUTCOME,
    JAIL_MESSAGE_SHARE,
    JAIL_MESSAGE_SHARED,
    JAIL_MESSAGE_FAILED,
    JAIL_MESSAGE_BLOB,  /* From init to its keeper, which answers SHARED on the socket in it. */
    JAIL_MESSAGE_FORK,  /* From init to a warm template. */
    JAIL_MESSAGE_WARM,  /* From the job's process, which goes on without an exec. */
    JAIL_MESSAGE_RENEW, /* Take this jail down, and build a new one of its kind. */
    JAIL_MESSAGE_OPEN,
    JAIL_MESSAGE_WARN,  /* To init: a limit on time is about to end the job. */
    JAIL_MESSAGE_STEER, /* From init to its keeper, which answers STEERED on the socket in it. */
    JAIL_MESSAGE_STEERED,
    JAIL_MESSAGE_MEASURE, /* To the keeper of a jail that runs, which answers MEASURED. */
    JAIL_MESSAGE_MEASURED,
    JAIL_MESSAGE_SAVE, /* From the worker to init: see inside/changes.h. */
    JAIL_MESSAGE_ROOT, /* From the builder of a root. */
    JAIL_MESSAGE_TRIM, /* To init: see launcher/trimmer.h. */
    JAIL_MESSAGE_TYPES
} JailMessageType;

typedef enum JailSlot {
    JAIL_SLOT_STDIN,
    JAIL_SLOT_STDOUT,
    JAIL_SLOT_STDERR,
    JAIL_SLOT_PLAN,
    JAIL_SLOT_BUILD,
    JAIL_SLOT_LAYER,
    JAIL_SLOT_LISTENER,
    JAIL_SLOT_RESOLVER,
    JAIL_SLOT_TERMINAL,
    JAIL_SLOT_DISK,
    JAIL_SLOT_BASE,
    JAIL_SLOT_OWNERS,
    JAIL_SLOT_OBJECT, /* What the message is about: a channel, a folder, a mount, a namespace. */
    JAIL_SLOT_DOORS,  /* Into the jail's cgroups. */
    JAIL_SLOT_NAMESPACES = JAIL_SLOT_DOORS + JAIL_DOORS,
    JAIL_SLOTS = JAIL_SLOT_NAMESPACES + JAIL_NAMESPACES
} JailSlot;

typedef struct JailOwnRoot {
    uint32_t disk_mib; /* 0 for a jail that starts from its image's shared root. */
    uint32_t is_writable;
} JailOwnRoot;

/* What must be known to build a jail ahead of its job. */
typedef struct JailKind {
    JailOwnRoot own_root;
    char image[JAIL_DIGEST_SIZE]; /* Empty for the host image. */
    uint8_t runtime;
    uint16_t unused; /* Kinds are compared byte by byte, so there must be no padding. */
    /*
     * C strings, none of them empty, and then zeros: the tenant, further modules, the interpreter,
     * the script, and each variable. All zeros for cold.
     */
    char warm[JAIL_WARM_SIZE];
} JailKind;

/* Fits a jail to its job. The plan that comes with it, if any, lists the files. */
typedef struct JailOpening {
    JailLimits limits;
    JailNetwork network;
    uint16_t proxy_port;
    uint8_t scratch_exec, keep_scratch, lasting;
    uint8_t starts_as_root; /* The command is root, and `user` only owns scratch. */
    char layer[JAIL_DIGEST_SIZE], kept_build[JAIL_DIGEST_SIZE]; /* Or empty. */
    char user[JAIL_USER_SIZE];                                  /* With a root of its own. */
} JailOpening;

/* Starts the command that is in the plan. */
typedef struct JailStart {
    uint64_t stack_bytes;
    uint16_t terminal_rows, terminal_columns;
    uint8_t terminal;
    uint8_t wants_started;           /* The worker waits for STARTED, and the descriptors in it. */
    char workdir[JAIL_WORKDIR_SIZE]; /* Empty for scratch. */
} JailStart;

typedef struct JailFailure {
    int code; /* An errno. */
    char text[508];
} JailFailure;

typedef struct JailMessage {
    int fds[JAIL_SLOTS];              /* -1 where absent. The packet is all that follows. */
    _Alignas(uint64_t) uint32_t type; /* So that no padding comes before the body. */
    uint32_t slots;                   /* A bit for each descriptor. */
    union {
        JailHost host;
        JailKind kind;
        JailOpening opening;
        JailStart start;
        int32_t pid; /* In READY from the job's process: its own. */
        uint64_t started_us;
        uint32_t first_uid;
        JailOutcome outcome;
        JailGauges gauges;
        JailFailure failure;
        char digest[JAIL_DIGEST_SIZE];
    };
} JailMessage;

/* Zeroed, with no descriptors. */
JailMessage jail_message(JailMessageType type);
/* Never blocks on a channel, which holds few messages; `flags` are those of sendmsg. */
int jail_message_send(int socket, const JailMessage *message, int flags);
/* Returns -EPIPE if the peer is gone and -EBADMSG for a bad packet, with no descriptor kept. */
int jail_message_receive(int socket, JailMessage *message, int flags);
/* Whether a packet of `size` bytes, which came with `fd_count` descriptors, is well formed. */
bool jail_message_is_valid(const JailMessage *message, size_t size, size_t fd_count);
void jail_message_close(JailMessage *message);

static inline void jail_message_close_at_exit(JailMessage *message) {
    jail_message_close(message);
}

/* 64 lower-case hex digits and a NUL. Reads no further than a NUL. */
bool jail_digest_is_valid(const char *digest);
bool jail_limits_are_valid(const JailLimits *limits);
