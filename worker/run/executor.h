/*
 * One job to one result. The worker and `mayfly --local` both run jobs through this, and it knows
 * nothing of Kafka or Redis.
 *
 *     run_new -> run_admit -> run_start -> (callback) -> run_audit -> run_free
 *
 * Each started run has a thread of its own, but every function here, and every callback, belongs
 * to the thread that runs the event loop. The caller keeps the queue, and makes the retries.
 */
#pragma once

#include "common/base/error.h"
#include "common/model/audit.h"
#include "common/settings/settings.h"
#include "worker/run/episode/switchboard.h"
#include "worker/run/step/terminal.h"

struct event_base;

typedef struct Executor Executor;
typedef struct Run Run;

/*
 * Starts the launcher, proves that a real jail works, and becomes the `user` of the settings, or
 * else whoever called sudo. Call it before any other thread exists, and open every file that needs
 * privilege first. `settings` must outlive it.
 */
int executor_new(Executor **out, const Settings *settings, Error *error);

/* Checks the settings that the executor interprets (languages, hosts, secrets). Needs no privilege.
 */
int executor_check_settings(const Settings *settings, Error *error);

/*
 * Delivers callbacks on `base` from now on. `on_broken` is called once if the launcher dies:
 * running jobs then end as `error`, no job can start again, and the process should exit.
 */
typedef void ExecutorBroken(const char *cause, void *context);
void executor_attach(Executor *executor, struct event_base *base, ExecutorBroken *on_broken,
                     void *context);

/* Keeps jobs away from one more of the worker's services, such as a broker that it discovered. */
void executor_protect_service(Executor *executor, const char *host, int port);

/* Connect it before any episode, or any job that streams, is run. */
Switchboard *executor_switchboard(Executor *executor);

/* How many jobs may run at once, and how many are admitted now. */
unsigned executor_slots(const Executor *executor);
unsigned executor_busy_slots(const Executor *executor);

/*
 * Whether this worker would reject the valid job for something that another may have, as far as it
 * can tell without a jail. It may block, and any thread may call it.
 */
bool executor_lacks(const Executor *executor, const Job *job);

/* Every Run must have been freed. Call it before freeing the event base. */
void executor_free(Executor *executor);
DEFINE_AUTO(Executor, executor_free)

/*
 * One attempt at `job`, which must be valid and outlive the Run. Applies the policy, without I/O:
 * a job that this worker refuses is done at once, as `rejected`.
 */
Run *run_new(Executor *executor, const Job *job);

/* Before run_start: makes the run an interactive shell. The job must have no cases. */
void run_use_terminal(Run *run, const RunTerminal *terminal);

/* Whether the result is ready. */
bool run_is_done(const Run *run);

/* The longest that the run can take from run_start, with its set-up, build and cases. */
int64_t run_worst_case_ms(const Run *run);

/*
 * Reserves a slot, memory and CPUs until the run is done or freed, or returns false. An idle
 * executor admits any job that the policy let through.
 *
 * Offer jobs in queue order. After a refusal, either stop, or pass the first refused run as
 * `waiting`: a later job is then admitted only if it is sure to end before `waiting` is sure to
 * fit, so that small jobs fill gaps and cannot starve a large one.
 */
bool run_admit(Run *run, const Run *waiting);

/* Starts an admitted run. `on_done` is called later, once, with the reservation released. */
typedef void RunDone(Run *run, void *context);
void run_start(Run *run, RunDone *on_done, void *context);

/*
 * Ends the run as `cancelled`, with a copy of this reason and message. One that has not started
 * is done on return, with no callback. One that has is killed, and its callback follows; if it had
 * already reached a verdict, that stands.
 */
void run_cancel(Run *run, const char *reason, const char *message);

typedef struct RunReport {
    bool program_started; /* The job's code may have executed, so the attempt counts. */
    int64_t setup_us;     /* From run_start until the job's first process was executed. */
    int64_t run_us;       /* From then until the result was ready. */
} RunReport;

/* For a run that is done. */
RunReport run_report(const Run *run);

/*
 * For a run that is done: the audit record, with its result, hashes, and the limits and policy in
 * force. It lives as long as the Run, and only borrows its job. Status `error` is a platform fault,
 * worth another attempt.
 * The caller adds what only it knows: attempt, worker, source, queue time and earlier attempts.
 */
Audit *run_audit(Run *run);

/* Not between run_start and the callback. The callback itself may call it. */
void run_free(Run *run);
DEFINE_AUTO(Run, run_free)
