/* What the two kinds of session implement. The contracts are those of session.h. */
#pragma once

#include "common/model/result.h"
#include "common/settings/settings.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/cluster/watch.h"
#include "producer-cli/client/session/session.h"

/* The first member of each kind's own struct. */
struct Session {
    const Settings *settings;
    bool (*has_room)(Session *session);
    int (*send)(Session *session, const Job *job, Error *error);
    int (*receive)(Session *session, int timeout_ms, Result **out, Error *error);
    int (*cancel)(Session *session, const char *batch, const char *id, Error *error);
    void (*close)(Session *session);
    /* These may be NULL. */
    int (*begin_batch)(Session *session, const Batch *batch, Error *error);
    int (*end_batch)(Session *session, const Batch *batch, Error *error);
    int (*fit)(Session *session, Job *job, Error *error);
    Watch watch; /* A local session leaves it zeroed. */
};

int local_session_open(Session **out, const Settings *settings, size_t jobs_at_once, Error *error);
int fleet_session_open(Session **out, const Settings *settings, Error *error);
