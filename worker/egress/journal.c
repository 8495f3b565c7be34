#include "worker/egress/journal.h"

#include <inttypes.h>
#include <stdio.h>

void journal_note_reason(JournalEntry *attempt, const char *reason) {
    if (!attempt->reason[0])
        snprintf(attempt->reason, ATTEMPT_REASON_SIZE, "%.*s", ATTEMPT_REASON_SIZE - 1, reason);
}

int journal_check_caps(const Journal *journal, const JournalEntry *attempt, Error *error) {
    const ProxyPlan *plan = &journal->plan;
    if (attempt == &journal->attempts[plan->max_connections])
        return error_set(error, -EACCES,
                         "the run has made its %" PRIu64 " connections (egress-max-connections)",
                         plan->max_connections);
    if (journal->total_bytes >= plan->max_bytes)
        return error_set(error, -EACCES,
                         "the run has used its %" PRIu64 " bytes (egress-max-bytes)",
                         plan->max_bytes);
    return 0;
}
