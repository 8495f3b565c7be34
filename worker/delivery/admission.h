/* Which jobs may run together. No I/O: the caller gives the time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

typedef struct Resources {
    int64_t slots;
    int64_t millicpus; /* Whole numbers, so that claims and releases add up exactly. */
    int64_t memory_bytes;
} Resources;

bool resources_fit(Resources needs, Resources free);
/* `sign` is 1 or -1. */
void resources_add(Resources *total, Resources part, int sign);

/* Set the first two members in a zeroed Claim. */
typedef struct Claim {
    Resources needs;
    int64_t worst_case_ms;
    bool held;
    int64_t ends_by_ms;
    TAILQ_ENTRY(Claim) link;
} Claim;

typedef struct Admission {
    Resources free;
    TAILQ_HEAD(Claims, Claim) held; /* In order of ends_by_ms. */
} Admission;

void admission_init(Admission *admission, Resources capacity);

/*
 * Holds the claim if it fits, and cannot put off the time by which `waiting`, which may be NULL,
 * is sure to fit.
 */
bool admission_claim(Admission *admission, Claim *claim, const Claim *waiting, int64_t now_ms);

/* Does nothing for a claim that is not held. */
void admission_release(Admission *admission, Claim *claim);
