#include "worker/run/cases/ahead.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "common/model/shape.h"
#include "worker/run/cases/case.h"
#include "worker/run/cases/keep.h"

/* Each case that waits for its turn holds its output. */
enum { LEAD_PER_HELPER = 8 };

/* A case that has run ahead. */
typedef struct EarlyCase {
    Result result;
    RunResult run;
    int64_t kept_before; /* The job's output_kept when it started. */
    int64_t spent_ms, checker_spent_ms, kept, first_start_us;
} EarlyCase;

typedef struct CaseSeat {
    bool is_taken;
    EarlyCase *done;
} CaseSeat;

/* A thread that runs cases in one slot: a borrowed one, or else the job's own. */
typedef struct CaseHelper {
    Ahead *ahead;
    pthread_t thread;
    Loan loan;
    int stop_fd; /* Readable once the loan is called in, or the job is cancelled. */
    bool has_left;
    struct CaseHelper *next;
} CaseHelper;

struct Ahead {
    const Grading *grading;
    Resources needs;
    CaseHelper *helpers;
    pthread_mutex_t lock; /* For all that follows, and for has_left. */
    pthread_cond_t changed;
    CaseSeat *seats;
    size_t turn, working;
    int64_t spent_ms, output_kept; /* The job's, before the case whose turn it is. */
    bool is_stopping;
};

static void early_free(EarlyCase *early) {
    if (early)
        arena_clear(&early->result.arena);
    free(early);
}

/* Called and returns with the lock held. Returns NULL if the helper was stopped. */
static EarlyCase *run_early(const CaseHelper *helper, size_t index) {
    Ahead *ahead = helper->ahead;
    Grading grading = *ahead->grading;
    EarlyCase *early = xcalloc(1, sizeof *early);
    early->kept_before = ahead->output_kept;
    int64_t spent_before_ms = ahead->spent_ms;
    pthread_mutex_unlock(&ahead->lock);

    StepContext context;
    context_branch(&context, grading.context, helper->stop_fd, &early->result.arena);
    context.spent_ms = spent_before_ms;
    context.output_kept = early->kept_before;
    Checker checker = {0};
    if (grading.checker)
        checker_branch(&checker, grading.checker, &context);
    grading.checker = grading.checker ? &checker : NULL;
    grading.context = &context;
    grading.result = &early->result;
    case_run(&grading, &grading.job->cases.items[index], KEEP_NEVER, &early->run);
    early->spent_ms = context.spent_ms - spent_before_ms;
    early->checker_spent_ms = checker.context.spent_ms;
    early->kept = context.output_kept - early->kept_before;
    early->first_start_us = context.first_start_us;
    if (context_is_cancelled(&context))
        early_free(TAKE(early));
    checker_clear_branch(&checker);
    context_close_branch(&context);
    pthread_mutex_lock(&ahead->lock);
    return early;
}

static void *help(void *argument) {
    CaseHelper *helper = argument;
    Ahead *ahead = helper->ahead;
    pthread_mutex_lock(&ahead->lock);
    while (!ahead->is_stopping) {
        size_t index = ahead->turn, count = ahead->grading->job->cases.count;
        while (index < count && ahead->seats[index].is_taken)
            index++;
        if (index == count)
            break;
        if (index >= ahead->turn + ahead->working * LEAD_PER_HELPER) {
            pthread_cond_wait(&ahead->changed, &ahead->lock);
            continue;
        }
        ahead->seats[index].is_taken = true;
        EarlyCase *early = run_early(helper, index);
        ahead->seats[index] = (CaseSeat){early != NULL, early};
        if (!early)
            break;
        if (index == ahead->turn)
            pthread_cond_broadcast(&ahead->changed);
    }
    lender_take_back(ahead->grading->context->services->lender, &helper->loan);
    helper->has_left = true;
    ahead->working--;
    pthread_cond_broadcast(&ahead->changed);
    pthread_mutex_unlock(&ahead->lock);
    return NULL;
}

static void helper_free(CaseHelper *helper) {
    lender_take_back(helper->ahead->grading->context->services->lender, &helper->loan);
    fd_close(&helper->loan.recall_fd);
    fd_close(&helper->stop_fd);
    free(helper);
}

static bool watch(int epoll, int fd) {
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) == 0;
}

static bool hire(Ahead *ahead, bool borrows) {
    const StepContext *context = ahead->grading->context;
    CaseHelper *helper = xcalloc(1, sizeof *helper);
    *helper = (CaseHelper){ahead, .loan = {ahead->needs, eventfd(0, EFD_CLOEXEC)},
                           .stop_fd = epoll_create1(EPOLL_CLOEXEC), .next = ahead->helpers};
    if (!watch(helper->stop_fd, helper->loan.recall_fd) ||
        !watch(helper->stop_fd, context->cancel_fd) ||
        (borrows && !lender_lend(context->services->lender, &helper->loan)) ||
        pthread_create(&helper->thread, NULL, help, helper) != 0) {
        helper_free(helper);
        return false;
    }
    ahead->helpers = helper;
    ahead->working++;
    return true;
}

static void bury_those_that_left(Ahead *ahead) {
    for (CaseHelper **link = &ahead->helpers; *link;) {
        CaseHelper *helper = *link;
        if (helper->has_left) {
            *link = helper->next;
            pthread_join(helper->thread, NULL);
            helper_free(helper);
        } else {
            link = &helper->next;
        }
    }
}

/* The first helper stands in for the job's own thread, which is worth it only if others follow. */
static void hire_all(Ahead *ahead) {
    bury_those_that_left(ahead);
    Lender *lender = ahead->grading->context->services->lender;
    size_t count = ahead->grading->job->cases.count;
    for (size_t i = ahead->turn; i < count && lender_could_lend(lender, ahead->needs); i++)
        if (!ahead->seats[i].is_taken && !hire(ahead, ahead->working > 0))
            return;
}

static void stop_all(Ahead *ahead) {
    ahead->is_stopping = true;
    for (const CaseHelper *helper = ahead->helpers; helper; helper = helper->next)
        eventfd_write(helper->loan.recall_fd, 1);
    pthread_cond_broadcast(&ahead->changed);
    while (ahead->working > 0)
        pthread_cond_wait(&ahead->changed, &ahead->lock);
    bury_those_that_left(ahead);
    ahead->is_stopping = false;
}

/* Whether the case would have ended in the same way, had it waited for its turn. */
static bool still_holds(const EarlyCase *early, const Grading *grading) {
    const StepContext *context = grading->context;
    const Checker *checker = grading->checker;
    return context->spent_ms + early->spent_ms < context->plan->total_timeout_ms &&
           (!checker ||
            checker->context.spent_ms + early->checker_spent_ms < checker->plan.total_timeout_ms) &&
           context_keeps_little(early->kept_before) ==
               context_keeps_little(context->output_kept + early->kept);
}

static void adopt(const Grading *grading, EarlyCase *early, RunResult *run) {
    StepContext *context = grading->context;
    Result *result = grading->result, copy = {0};
    early->result.cases.items = &early->run;
    early->result.cases.count = 1;
    shape_copy(&result_shape, &copy, &early->result, &result->arena);
    copy.cases.items->name = run->name;
    *run = *copy.cases.items;
    result->cold_reason = copy.cold_reason ?: result->cold_reason;
    result->warm = (result->warm || copy.warm) && !result->cold_reason;
    context->spent_ms += early->spent_ms;
    if (grading->checker)
        grading->checker->context.spent_ms += early->checker_spent_ms;
    context->output_kept += early->kept;
    context->first_start_us = context->first_start_us ?: early->first_start_us;
}

bool ahead_take(Ahead *ahead, size_t index, RunResult *run) {
    if (!ahead)
        return false;
    const StepContext *context = ahead->grading->context;
    CaseSeat *seat = &ahead->seats[index];
    pthread_mutex_lock(&ahead->lock);
    ahead->turn = index;
    ahead->spent_ms = context->spent_ms;
    ahead->output_kept = context->output_kept;
    pthread_cond_broadcast(&ahead->changed);
    hire_all(ahead);
    while (!seat->done && ahead->working > 0)
        pthread_cond_wait(&ahead->changed, &ahead->lock);
    EarlyCase *early = TAKE(seat->done);
    bool holds = early && still_holds(early, ahead->grading);
    if (!holds)
        stop_all(ahead); /* The caller needs the job's own slot. */
    pthread_mutex_unlock(&ahead->lock);
    if (holds)
        adopt(ahead->grading, early, run);
    early_free(early);
    return holds;
}

/* What a case does on a network cannot be undone, and which scratch to keep is known only in turn.
 */
Ahead *ahead_new(const Grading *grading) {
    const Job *job = grading->job;
    const StepContext *context = grading->context;
    if (job->cases.count < 2 || job->allow_hosts.count > 0 || job->stream ||
        keep_needs_scratch(grading))
        return NULL;
    Ahead *ahead = xcalloc(1, sizeof *ahead);
    *ahead = (Ahead){grading, plan_needs(context->plan, context->services->policy->capacity),
                     .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER,
                     .seats = xcalloc(job->cases.count, sizeof *ahead->seats)};
    return ahead;
}

void ahead_free(Ahead *ahead) {
    if (!ahead)
        return;
    pthread_mutex_lock(&ahead->lock);
    stop_all(ahead);
    pthread_mutex_unlock(&ahead->lock);
    for (size_t i = ahead->turn; i < ahead->grading->job->cases.count; i++)
        early_free(ahead->seats[i].done);
    free(ahead->seats);
    free(ahead);
}
