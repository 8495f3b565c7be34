#include "worker/run/step/lender.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"
#include "common/base/memory.h"

/* A slot that has only just come free is likely to go to the next job in the queue. */
enum { SETTLE_US = 3000 };

struct Lender {
    pthread_mutex_t lock;
    Resources idle, left; /* Without the loans, and with them. */
    int64_t freed_us;
    TAILQ_HEAD(Loans, Loan) loans;
};

Lender *lender_new(Resources idle) {
    Lender *lender = xcalloc(1, sizeof *lender);
    pthread_mutex_init(&lender->lock, NULL);
    lender->idle = lender->left = idle;
    TAILQ_INIT(&lender->loans);
    return lender;
}

void lender_free(Lender *lender) {
    pthread_mutex_destroy(&lender->lock);
    free(lender);
}

static void end_loan(Lender *lender, Loan *loan) {
    TAILQ_REMOVE(&lender->loans, loan, link);
    resources_add(&lender->left, loan->needs, 1);
    loan->held = false;
}

void lender_set_idle(Lender *lender, Resources idle) {
    pthread_mutex_lock(&lender->lock);
    if (idle.slots > lender->idle.slots)
        lender->freed_us = clock_steady_us();
    resources_add(&lender->left, lender->idle, -1);
    resources_add(&lender->left, idle, 1);
    lender->idle = idle;
    for (Loan *loan; !resources_fit((Resources){0}, lender->left) &&
                     (loan = TAILQ_LAST(&lender->loans, Loans));) {
        eventfd_write(loan->recall_fd, 1);
        end_loan(lender, loan);
    }
    pthread_mutex_unlock(&lender->lock);
}

static bool can_spare(const Lender *lender, Resources needs) {
    return resources_fit(needs, lender->left) && clock_steady_us() - lender->freed_us > SETTLE_US;
}

bool lender_could_lend(Lender *lender, Resources needs) {
    pthread_mutex_lock(&lender->lock);
    bool could = can_spare(lender, needs);
    pthread_mutex_unlock(&lender->lock);
    return could;
}

bool lender_lend(Lender *lender, Loan *loan) {
    pthread_mutex_lock(&lender->lock);
    bool lends = loan->held = can_spare(lender, loan->needs);
    if (lends) {
        TAILQ_INSERT_TAIL(&lender->loans, loan, link);
        resources_add(&lender->left, loan->needs, -1);
    }
    pthread_mutex_unlock(&lender->lock);
    return lends;
}

void lender_take_back(Lender *lender, Loan *loan) {
    pthread_mutex_lock(&lender->lock);
    if (loan->held)
        end_loan(lender, loan);
    pthread_mutex_unlock(&lender->lock);
}
