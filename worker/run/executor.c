#include "worker/run/executor.h"

#include <assert.h>
#include <event2/event.h>
#include <math.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "common/base/clock.h"
#include "common/base/pool.h"
#include "common/store/image/import.h"
#include "common/store/state.h"
#include "worker/run/packages/packages.h"
#include "worker/run/task.h"

struct Executor {
    Host host;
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

static int start_launcher(Host *host, const Settings *settings, JailUser user, Error *error) {
    AUTO(free) char *cache_dir = state_cache_dir(settings->state_dir, user.uid);
    AUTO(buffer_clear) Buffer modules = {0};
    FOR_EACH (module, settings->warm_modules)
        buffer_printf(&modules, "%s%s", modules.size > 0 ? "," : "", *module);
    JailLauncherOptions options = {
        .state_dir = settings->state_dir,
        .cache_dir = cache_dir,
        .first_uid = (uid_t)settings->first_uid,
        .spares = (unsigned)settings->spare_jails,
        .runsc = settings->runsc,
        .warm_modules = modules.data,
    };
    int code = jail_launcher_start(&options, &host->launcher, error);
    if (code < 0 || (code = jail_prove(host->launcher, error)) < 0)
        return code;
    jail_launcher_restock(host->launcher);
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
    Host *host = &executor->host;
    allow_all_descriptors();
    JailUser user = jail_user_of_caller();
    int code = settings->user ? jail_user_find(settings->user, &user, error) : 0;
    if (code < 0 || (code = policy_load(&host->policy, settings, error)) < 0 ||
        (code = packages_check_settings(settings, error)) < 0 ||
        (code = blob_store_open(settings, &host->blob_store, error)) < 0 ||
        (code = egress_new(&host->egress, settings, error)) < 0 ||
        (code = start_launcher(host, settings, user, error)) < 0 ||
        (code = drop_privilege(settings, host->blob_store, user, error)) < 0)
        return code;
    policy_fit_host(&host->policy, jail_launcher_host(host->launcher), host->egress);
    admission_init(&executor->admission, host->policy.capacity);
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
    executor->launcher_died = event_new(base, jail_launcher_fd(executor->host.launcher), EV_READ,
                                        on_launcher_died, executor);
    event_add(executor->launcher_died, NULL);
    executor->pool =
        pool_new(base, (PoolOptions){"job", SIZE_MAX, restock, executor->host.launcher});
}

void executor_protect_service(Executor *executor, const char *host, int port) {
    egress_protect(executor->host.egress, host, port);
}

unsigned executor_slots(const Executor *executor) {
    return (unsigned)executor->host.policy.capacity.slots;
}

unsigned executor_busy_slots(const Executor *executor) {
    return executor_slots(executor) - (unsigned)executor->admission.free.slots;
}

void executor_free(Executor *executor) {
    Host *host = &executor->host;
    if (executor->pool)
        pool_free(executor->pool);
    if (executor->launcher_died)
        event_free(executor->launcher_died);
    if (host->launcher)
        jail_launcher_free(host->launcher);
    if (host->egress)
        egress_free(host->egress);
    if (host->blob_store)
        blob_store_free(host->blob_store);
    policy_clear(&host->policy);
    free(executor);
}

/* The most that the job holds at once. A build's scratch lasts while the program runs. */
static Resources needs_of(const Plan *plan, Resources capacity) {
    const Limits *build = &plan->build_limits;
    int64_t memory = plan->limits.memory_bytes.value + build->scratch_bytes.value;
    if (memory < build->memory_bytes.value)
        memory = build->memory_bytes.value;
    if (memory < plan->prepare_limits.memory_bytes.value)
        memory = plan->prepare_limits.memory_bytes.value;
    double cpus = fmax(build->cpus.value, plan->prepare_limits.cpus.value);
    return (Resources){
        .slots = 1,
        .millicpus = llround(1000 * fmax(plan->limits.cpus.value, cpus)),
        .memory_bytes = memory < capacity.memory_bytes ? memory : capacity.memory_bytes,
    };
}

static void write_audit(Run *run) {
    const Task *task = &run->task;
    const Job *job = task->job;
    Audit *audit = audit_new((Job *)job, task->result); /* run_free takes the job back. */
    audit->started_ms = run->started_ms;
    audit->shell = task->terminal != NULL;
    audit->limits = task->plan.limits;
    audit->build_limits = task->plan.build_limits;
    audit->policy = (AuditPolicy){
        .image = task->plan.image,
        .runtime = task->plan.runtime,
        .untrusted = job->untrusted,
        .scratch_exec = job->scratch_exec,
        .allow_hosts = job->allow_hosts,
        .secrets = job->secrets,
        .packages_digest = arena_text(&audit->arena, task->packages_digest),
        .total_timeout_ms = {task->plan.total_timeout_ms > 0, task->plan.total_timeout_ms},
    };
    run->audit = audit;
}

Run *run_new(Executor *executor, const Job *job) {
    const Policy *policy = &executor->host.policy;
    Run *run = xcalloc(1, sizeof *run);
    run->executor = executor;
    run->task =
        (Task){.host = &executor->host, .job = job, .cancel_fd = -1, .result = result_new(job)};
    if (policy_plan(policy, job, &run->task.plan, run->task.result)) {
        run->claim.needs = needs_of(&run->task.plan, policy->capacity);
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
    return admission_claim(&run->executor->admission, &run->claim, waiting ? &waiting->claim : NULL,
                           clock_steady_ms());
}

static void perform(void *context) {
    Run *run = context;
    if (run->task.cancel_fd >= 0)
        task_execute(&run->task);
    write_audit(run);
}

static void end(Run *run) {
    admission_release(&run->executor->admission, &run->claim);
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
    return run->task.report;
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
