/*
 * The memory file that a proxy shares with the worker. The worker writes the plan and the proxy
 * writes each attempt as it happens, so the record outlives a proxy that crashes.
 */
#pragma once

#include <limits.h>

#include "worker/egress/login.h"
#include "worker/egress/policy.h"

/*
 * The proxy's descriptors. The first three are one socket, on which it sends PROXY_READY or the
 * cause of its failure. When the other end is shut, it sends PROXY_DONE and exits.
 */
enum {
    PROXY_CONTROL_FD = 0,
    PROXY_LISTENER_FD = 3,
    PROXY_RESOLVER_FD,
    PROXY_JOURNAL_FD,
    PROXY_PROGRAM_FD,
};
#define PROXY_READY "ready"
#define PROXY_DONE "done"

enum { JOURNAL_VERSION = 4, ATTEMPT_REASON_SIZE = 320 };

typedef struct ProxyPlan {
    uint32_t version;
    uint64_t max_connections;
    uint64_t max_bytes;
    char resolver[HOST_TEXT_SIZE]; /* Empty for the system's. */
    char certificates[PATH_MAX];   /* The file of authorities that the proxy trusts. */
    bool serves_names;             /* Whether PROXY_RESOLVER_FD is the jail's socket for DNS. */
    EgressPolicy policy;
    IndexLogin login;
} ProxyPlan;

typedef struct JournalEntry {
    char host[HOST_NAME_SIZE];
    uint16_t port;
    uint8_t allowed;
    uint64_t sent_bytes;
    uint64_t received_bytes;
    char reason[ATTEMPT_REASON_SIZE]; /* Empty unless it was refused or cut short. */
} JournalEntry;

typedef struct Journal {
    ProxyPlan plan;
    uint64_t total_bytes;
    uint64_t count;
    JournalEntry attempts[]; /* Room for the cap, and for the attempt that exceeds it. */
} Journal;

static inline size_t journal_size(const ProxyPlan *plan) {
    return sizeof(Journal) + (plan->max_connections + 1) * sizeof(JournalEntry);
}

/* An attempt keeps the first reason that it is given. */
void journal_note_reason(JournalEntry *attempt, const char *reason);
/* -EACCES if `attempt` is one too many, or if the run has used up its bytes. */
int journal_check_caps(const Journal *journal, const JournalEntry *attempt, Error *error);
