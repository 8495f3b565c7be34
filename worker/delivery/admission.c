#include "worker/delivery/admission.h"

#include <stddef.h>

bool resources_fit(Resources needs, Resources free) {
    return needs.slots <= free.slots && needs.millicpus <= free.millicpus &&
           needs.memory_bytes <= free.memory_bytes;
}

void resources_add(Resources *total, Resources part, int sign) {
    total->slots += sign * part.slots;
    total->millicpus += sign * part.millicpus;
    total->memory_bytes += sign * part.memory_bytes;
}

void admission_init(Admission *admission, Resources capacity) {
    admission->free = capacity;
    TAILQ_INIT(&admission->held);
}

/* When `claim` fits at the latest, if nothing else is admitted. */
static int64_t fits_by_ms(const Admission *admission, const Claim *claim, int64_t now_ms) {
    Resources free = admission->free;
    int64_t time_ms = now_ms;
    const Claim *held = TAILQ_FIRST(&admission->held);
    for (; held && !resources_fit(claim->needs, free); held = TAILQ_NEXT(held, link)) {
        resources_add(&free, held->needs, 1);
        time_ms = held->ends_by_ms;
    }
    return time_ms;
}

bool admission_claim(Admission *admission, Claim *claim, const Claim *waiting, int64_t now_ms) {
    if (claim->held)
        return true;
    claim->ends_by_ms = now_ms + claim->worst_case_ms;
    if (!resources_fit(claim->needs, admission->free) ||
        (waiting && claim->ends_by_ms >= fits_by_ms(admission, waiting, now_ms)))
        return false;

    Claim *earlier = TAILQ_LAST(&admission->held, Claims);
    while (earlier && earlier->ends_by_ms > claim->ends_by_ms)
        earlier = TAILQ_PREV(earlier, Claims, link);
    if (earlier)
        TAILQ_INSERT_AFTER(&admission->held, earlier, claim, link);
    else
        TAILQ_INSERT_HEAD(&admission->held, claim, link);
    resources_add(&admission->free, claim->needs, -1);
    claim->held = true;
    return true;
}

void admission_release(Admission *admission, Claim *claim) {
    if (!claim->held)
        return;
    TAILQ_REMOVE(&admission->held, claim, link);
    resources_add(&admission->free, claim->needs, 1);
    claim->held = false;
}
