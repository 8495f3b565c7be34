#include "worker/run/executor.h"

#include <assert.h>
#include <event2/event.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/store/image/import.h"
#include "common/store/image/pushed.h"
#include "common/store/state.h"
#include "worker/run/packages/packages.h"
#include "worker/run/plan/needs.h"
#include "worker/run/task.h"

struct Executor {
    Policy policy;
    RunServices services;
    Admission admission;
    Pool *pool;
    struct event *launcher_died;
    ExecutorBroken *on_broken;
    void *context;
};

struct Run {
    Executor *executor;
    Claim claim;
    Task task; /* From run_start until the callback, it belongs to the run's thread. */
    Audit *audit;
    MaybeLong started_ms;
    bool done;
    RunDone *on_done;
    void *context;
    char *cancel_reason;
    char *cancel_message;
};

int executor_check_settings(const Settings *settings, Error *error) {
    Policy policy = {0};
    int code = policy_load(&policy, settings, error);
    policy_clear(&policy);
    if (code == 0)
        code = images_check_listed(settings, error);
    if (code == 0)
        code = packages_check_settings(settings, error);
    return code < 0 ? code : egress_check_settings(settings, error);
}

/* Each running job takes a handful of descriptors, and the usual soft limit is 1,024. */
static void allow_all_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void restock(void *launcher) {
    jail_launcher_restock(launcher);
}

static int start_launcher(RunServices *services, const Settings *settings, JailUser user,
                          Error *error) {
    AUTO(free) char *cache_dir = state_cache_dir(settings->state_dir, user.uid);
    AUTO(buffer_clear) Buffer modules = {0};
    FOR_EACH (module, settings->warm_modules)
        buffer_printf(&modules, "%s%s", modules.size > 0 ? "," : "", *module);
    JailLauncherOptions options = {
        .state_dir = settings->state_dir,
        .cache_dir = cache_dir,
        .first_uid = (uid_t)settings->first_uid,
        .allows_root = settings->allow_root,
        .spares = (unsigned)settings->spare_jails,
        .runsc = settings->runsc,
        .warm_modules = modules.data,
    };
    int code = jail_launcher_start(&options, &services->launcher, error);
    if (code < 0 || (code = jail_prove(services->launcher, error)) < 0)
        return code;
    jail_launcher_restock(services->launcher);
    return 0;
}

static int drop_privilege(const Settings *settings, const BlobStore *store, JailUser user,
                          Error *error) {
    /* Most jobs use no cache. Those that do will report the folder's fault themselves. */
    if (state_prepare(settings->state_dir, user.uid, user.gid, error) < 0)
        log_info("%s", error->text);
    blob_store_prepare(store);
    int code = images_import_listed(settings, error);
    return code < 0 ? code : jail_user_become(user, settings->state_dir, error);
}

int executor_new(Executor **out, const Settings *settings, Error *error) {
    AUTO(executor_free) Executor *executor = xcalloc(1, sizeof *executor);
    RunServices *services = &executor->services;
    services->policy = &executor->policy;
    services->switchboard = switchboard_new();
    allow_all_descriptors();
    JailUser user = jail_user_of_caller();
    int code = settings->user ? jail_user_find(settings->user, &user, error) : 0;
    if (code < 0 || (code = policy_load(&executor->policy, settings, error)) < 0 ||
        (code = packages_check_settings(settings, error)) < 0 ||
        (code = blob_store_open(settings, &services->blob_store, error)) < 0 ||
        (code = egress_new(&services->egress, settings, error)) < 0 ||
        (code = start_launcher(services, settings, user, error)) < 0 ||
        (code = drop_privilege(settings, services->blob_store, user, error)) < 0)
        return code;
    policy_fit_host(&executor->policy, jail_launcher_host(services->launcher), services->egress);
    admission_init(&executor->admission, executor->policy.capacity);
    services->lender = lender_new(executor->policy.capacity);
    *out = TAKE(executor);
    return 0;
}

static void on_launcher_died(UNUSED evutil_socket_t fd, UNUSED short events, void *argument) {
    const Executor *executor = argument;
    if (executor->on_broken)
        executor->on_broken("mayfly-jail has died, and every jail with it", executor->context);
}

void executor_attach(Executor *executor, struct event_base *base, ExecutorBroken *on_broken,
                     void *context) {
    executor->on_broken = on_broken;
    executor->context = context;
    executor->launcher_died = event_new(base, jail_launcher_fd(executor->services.launcher),
                                        EV_READ, on_launcher_died, executor);
    event_add(executor->launcher_died, NULL);
    executor->pool =
        pool_new(base, (PoolOptions){"job", SIZE_MAX, restock, executor->services.launcher});
}

void executor_protect_service(Executor *executor, const char *host, int port) {
    egress_protect(executor->services.egress, host, port);
}

Switchboard *executor_switchboard(Executor *executor) {
    return executor->services.switchboard;
}

unsigned executor_slots(const Executor *executor) {
    return (unsigned)executor->policy.capacity.slots;
}

unsigned executor_busy_slots(const Executor *executor) {
    return executor_slots(executor) - (unsigned)executor->admission.free.slots;
}

bool executor_lacks(const Executor *executor, const Job *job) {
    const Settings *settings = executor->policy.settings;
    AUTO(result_free) Result *result = result_new(job);
    Plan plan = {0};
    if (!plan_make(&executor->policy, job, &plan, result) ||
        (job->lockfile.text && !packages_check(settings, &job->lockfile, result)))
        return needs_are_unmet(&result->run);
    return !image_is_available(settings, executor->services.blob_store, plan.image);
}

void executor_free(Executor *executor) {
    RunServices *services = &executor->services;
    if (executor->pool)
        pool_free(executor->pool);
    if (executor->launcher_died)
        event_free(executor->launcher_died);
    if (services->launcher)
        jail_launcher_free(services->launcher);
    if (services->lender)
        lender_free(services->lender);
    if (services->egress)
        egress_free(services->egress);
    if (services->blob_store)
        blob_store_free(services->blob_store);
    switchboard_free(services->switchboard);
    policy_clear(&executor->policy);
    free(executor);
}

static void write_audit(Run *run) {
    const Task *task = &run->task;
    const Job *job = task->job;
    Audit *audit = audit_new((Job *)job, task->result); /* run_free takes the job back. */
    audit->started_ms = run->started_ms;
    audit->calls = task->calls;
    audit->shell = task->terminal != NULL;
    audit->limits = task->plan.program.limits;
    audit->build_limits = task->plan.program.build_limits;
    audit->policy = (AuditPolicy){
        .image = task->plan.image,
        .runtime = task->plan.runtime,
        .untrusted = job->untrusted,
        .scratch_exec = job->scratch_exec || job->episode,
        .allow_hosts = job->allow_hosts,
        .secrets = job->secrets,
        .packages_digest = arena_text(&audit->arena, task->packages_digest),
        .total_timeout_ms = {task->plan.total_timeout_ms > 0, task->plan.total_timeout_ms},
    };
    run->audit = audit;
}

Run *run_new(Executor *executor, const Job *job) {
    const Policy *policy = &executor->policy;
    Run *run = xcalloc(1, sizeof *run);
    run->executor = executor;
    Result *result = result_new(job);
    run->task =
        (Task){.services = &executor->services, .job = job, .cancel_fd = -1, .result = result};
    if (plan_make(policy, job, &run->task.plan, result) &&
        (!job->lockfile.text || packages_check(policy->settings, &job->lockfile, result))) {
        run->claim.needs = plan_needs(&run->task.plan, policy->capacity);
        run->claim.worst_case_ms = task_worst_case_ms(&run->task);
    } else {
        write_audit(run);
        run->done = true;
    }
    return run;
}

void run_use_terminal(Run *run, const RunTerminal *terminal) {
    run->task.terminal = terminal;
}

bool run_is_done(const Run *run) {
    return run->done;
}

int64_t run_worst_case_ms(const Run *run) {
    return run->claim.worst_case_ms;
}

bool run_admit(Run *run, const Run *waiting) {
    /* A call never waits for a slot, so jobs wait for calls. */
    Resources busy = switchboard_busy(run->executor->services.switchboard);
    Resources needs = run->claim.needs, free = run->executor->admission.free;
    if (busy.slots && needs.slots &&
        (needs.slots > free.slots - busy.slots ||
         needs.millicpus > free.millicpus - busy.millicpus))
        return false;
    Admission *admission = &run->executor->admission;
    bool admitted = admission_claim(admission, &run->claim, waiting ? &waiting->claim : NULL,
                                    clock_steady_ms());
    lender_set_idle(run->executor->services.lender, admission->free);
    return admitted;
}

static void perform(void *context) {
    Run *run = context;
    if (run->task.cancel_fd >= 0)
        task_execute(&run->task);
    write_audit(run);
}

static void end(Run *run) {
    admission_release(&run->executor->admission, &run->claim);
    lender_set_idle(run->executor->services.lender, run->executor->admission.free);
    fd_close(&run->task.cancel_fd);
    run->done = true;
}

static void finish(void *context) {
    Run *run = context;
    Result *result = run->audit->result;
    if (run->cancel_reason && result->run.status == STATUS_CANCELLED)
        result_set(result, STATUS_CANCELLED, arena_text(&result->arena, run->cancel_reason), "%s",
                   run->cancel_message);
    end(run);
    run->on_done(run, run->context);
}

void run_start(Run *run, RunDone *on_done, void *context) {
    assert(run->claim.held && !run->done && !run->started_ms.set);
    run->on_done = on_done;
    run->context = context;
    run->started_ms = some_long(clock_epoch_ms());
    run->task.started_us = clock_steady_us();
    run->task.cancel_fd = eventfd(0, EFD_CLOEXEC);
    if (run->task.cancel_fd < 0)
        result_set(run->task.result, STATUS_ERROR, "host_failed",
                   "The worker could not start the job: %m.");
    pool_submit(run->executor->pool, perform, finish, run);
}

void run_cancel(Run *run, const char *reason, const char *message) {
    if (run->done || run->cancel_reason)
        return;
    if (run->started_ms.set) {
        run->cancel_reason = xstrdup(reason);
        run->cancel_message = xstrdup(message);
        eventfd_write(run->task.cancel_fd, 1);
        return;
    }
    Result *result = run->task.result;
    result_set(result, STATUS_CANCELLED, arena_text(&result->arena, reason), "%s", message);
    write_audit(run);
    end(run);
}

RunReport run_report(const Run *run) {
    const Task *task = &run->task;
    return (RunReport){task->program_started, task->setup_us, task->run_us};
}

Audit *run_audit(Run *run) {
    return run->audit;
}

void run_free(Run *run) {
    assert(run->done || !run->started_ms.set);
    end(run);
    if (run->audit) {
        run->audit->job = NULL;
        audit_free(run->audit);
    } else {
        result_free(run->task.result);
    }
    free(run->cancel_reason);
    free(run->cancel_message);
    free(run);
}
