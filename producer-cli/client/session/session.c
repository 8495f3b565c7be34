#include "producer-cli/client/session/backend.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/client/input/large_data.h"

enum { INTERRUPT_CHECK_MS = 100, CANCEL_WAIT_MS = 2000, PATIENCE_MS = 30000 };

int session_open(Session **out, const Settings *settings, bool local, size_t jobs_at_once,
                 Error *error) {
    return local ? local_session_open(out, settings, jobs_at_once, error)
                 : fleet_session_open(out, settings, error);
}

void session_close(Session *session) {
    session->close(session);
}

bool session_has_room(Session *session) {
    return session->has_room(session);
}

int session_fit(Session *session, Job *job, Error *error) {
    return session->fit ? session->fit(session, job, error) : 0;
}

static int fit_and_send(Session *session, Job *job, Error *error) {
    int r = session_fit(session, job, error);
    return r < 0 ? r : session->send(session, job, error);
}

int session_send(Session *session, Job *job, Error *error) {
    int r = fit_and_send(session, job, error);
    job_free(job);
    return r;
}

int session_receive(Session *session, int timeout_ms, Result **out, Error *error) {
    return session->receive(session, timeout_ms, out, error);
}

int session_cancel(Session *session, const char *batch, const char *id, Error *error) {
    return session->cancel(session, batch, id, error);
}

int session_begin_batch(Session *session, const Batch *batch, Error *error) {
    return session->begin_batch ? session->begin_batch(session, batch, error) : !batch->is_new;
}

int session_end_batch(Session *session, const Batch *batch, Error *error) {
    return session->end_batch ? session->end_batch(session, batch, error) : 0;
}

int session_prepare(const Settings *settings, Job *job, Error *error) {
    if (!job->id)
        job->id = arena_printf(&job->arena, "%.16s", random_id().hex);
    if (!job->batch) {
        AUTO(free) char *name = batch_name_new();
        job->batch = arena_text(&job->arena, name);
    }
    AUTO(large_data_clear) LargeData large = {.settings = settings};
    AUTO(buffer_clear) Buffer encoded = {0};
    int r = job_validate(job, error);
    return r < 0 ? r : large_data_pack(&large, job, &encoded, error);
}

/* While we alone cannot reach a service, the job may be running. So it gets its time as well. */
static int give_up_if_hopeless(Session *session, const Job *job, Error *error) {
    const Watch *watch = &session->watch;
    int64_t patience_ms = PATIENCE_MS;
    if (watch->trouble != TROUBLE_NO_WORKER)
        patience_ms += long_or(job->limits.timeout_ms, PATIENCE_MS);
    if (watch->trouble == TROUBLE_NONE || clock_steady_ms() - watch->trouble_since_ms < patience_ms)
        return 0;
    if (watch->trouble == TROUBLE_NO_WORKER &&
        session_cancel(session, job->batch, job->id, NULL) == 0)
        return error_set(error, -ETIMEDOUT, "cancelled the job after %s: %s",
                         duration_text(patience_ms).text, watch->cause.text);
    return error_set(error, -ETIMEDOUT,
                     "stopped waiting after %s, but the job may still run (see 'mayfly results "
                     "%s'): %s",
                     duration_text(patience_ms).text, job->batch, watch->cause.text);
}

int session_await(Session *session, const Job *job, int timeout_ms, Result **out, Error *error) {
    AUTO(result_free) Result *result = NULL;
    int r = session_receive(session, timeout_ms, &result, error);
    if (r < 0)
        return r;
    if (result && text_equal(result->id, job->id) && text_equal(result->batch, job->batch)) {
        *out = TAKE(result);
        return 1;
    }
    return give_up_if_hopeless(session, job, error);
}

static int await_result(Session *session, const Job *job, Result **out, Error *error) {
    for (int64_t give_up_ms = 0; !give_up_ms || clock_steady_ms() < give_up_ms;) {
        int r = session_await(session, job, INTERRUPT_CHECK_MS, out, error);
        if (r != 0)
            return r < 0 ? r : 0;
        if (interrupt_signal() && !give_up_ms) {
            if ((r = session_cancel(session, job->batch, job->id, error)) < 0)
                return error_wrap(error, r, "the job could not be cancelled");
            give_up_ms = clock_steady_ms() + CANCEL_WAIT_MS;
        }
    }
    return error_set(error, -ECANCELED, "the job is cancelled; no worker has confirmed it yet");
}

int session_run(Session *session, Job *job, Result **out, Error *error) {
    int r = session_prepare(session->settings, job, error);
    if (r == 0)
        r = fit_and_send(session, job, error);
    if (r == 0)
        r = await_result(session, job, out, error);
    job_free(job);
    return r;
}
