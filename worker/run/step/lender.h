/*
 * Lends a worker's idle slots to running jobs. A loan never keeps a job waiting: the job is
 * admitted as if there were none, and the loan is called in. Any thread may use it.
 */
#pragma once

#include "worker/delivery/admission.h"

typedef struct Lender Lender;

/* Set the first two members. */
typedef struct Loan {
    Resources needs;
    int recall_fd; /* An eventfd. Once it is readable, stop at once. */
    bool held;
    TAILQ_ENTRY(Loan) link;
} Loan;

Lender *lender_new(Resources idle);
void lender_free(Lender *lender);
/* Says what no admitted job holds now. */
void lender_set_idle(Lender *lender, Resources idle);

bool lender_could_lend(Lender *lender, Resources needs);
bool lender_lend(Lender *lender, Loan *loan);
/* Does nothing for a loan that is not held. */
void lender_take_back(Lender *lender, Loan *loan);
