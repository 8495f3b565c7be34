#include "worker/fleet/errands.h"

#include <sys/queue.h>

#include "common/base/memory.h"
#include "common/base/thread.h"

typedef struct Errand {
    STAILQ_ENTRY(Errand) link;
    ErrandFunction *work;
    ErrandFunction *done;
    void *context;
} Errand;

typedef STAILQ_HEAD(ErrandQueue, Errand) ErrandQueue;

struct Errands {
    pthread_t thread;
    struct event *returned;
    pthread_mutex_t lock; /* For all that follows. */
    pthread_cond_t changed;
    ErrandQueue waiting;
    ErrandQueue finished;
    bool stopping;
};

static Errand *pop(ErrandQueue *queue) {
    Errand *errand = STAILQ_FIRST(queue);
    if (errand)
        STAILQ_REMOVE_HEAD(queue, link);
    return errand;
}

static void *serve(void *context) {
    Errands *errands = context;
    pthread_mutex_lock(&errands->lock);
    while (!errands->stopping) {
        Errand *errand = pop(&errands->waiting);
        if (!errand) {
            pthread_cond_wait(&errands->changed, &errands->lock);
            continue;
        }
        pthread_mutex_unlock(&errands->lock);
        errand->work(errand->context);
        pthread_mutex_lock(&errands->lock);
        STAILQ_INSERT_TAIL(&errands->finished, errand, link);
        event_active(errands->returned, 0, 0);
    }
    pthread_mutex_unlock(&errands->lock);
    return NULL;
}

static void on_returned(UNUSED evutil_socket_t fd, UNUSED short what, void *context) {
    Errands *errands = context;
    for (;;) {
        pthread_mutex_lock(&errands->lock);
        AUTO(free) Errand *errand = pop(&errands->finished);
        pthread_mutex_unlock(&errands->lock);
        if (!errand)
            return;
        if (errand->done)
            errand->done(errand->context);
    }
}

Errands *errands_new(struct event_base *loop, const char *name) {
    Errands *errands = xcalloc(1, sizeof *errands);
    errands->returned = event_new(loop, -1, 0, on_returned, errands);
    pthread_mutex_init(&errands->lock, NULL);
    pthread_cond_init(&errands->changed, NULL);
    STAILQ_INIT(&errands->waiting);
    STAILQ_INIT(&errands->finished);
    if (!errands->returned || thread_start(&errands->thread, name, serve, errands, NULL) < 0)
        abort(); /* Like running out of memory. */
    return errands;
}

void errands_free(Errands *errands) {
    pthread_mutex_lock(&errands->lock);
    errands->stopping = true;
    pthread_cond_signal(&errands->changed);
    pthread_mutex_unlock(&errands->lock);
    pthread_join(errands->thread, NULL);

    STAILQ_CONCAT(&errands->waiting, &errands->finished);
    for (Errand *errand; (errand = pop(&errands->waiting));)
        free(errand);
    event_free(errands->returned);
    free(errands);
}

void errands_send(Errands *errands, ErrandFunction *work, ErrandFunction *done, void *context) {
    Errand *errand = xcalloc(1, sizeof *errand);
    *errand = (Errand){.work = work, .done = done, .context = context};
    pthread_mutex_lock(&errands->lock);
    STAILQ_INSERT_TAIL(&errands->waiting, errand, link);
    pthread_mutex_unlock(&errands->lock);
    pthread_cond_signal(&errands->changed);
}

bool errands_are_stopping(Errands *errands) {
    pthread_mutex_lock(&errands->lock);
    bool stopping = errands->stopping;
    pthread_mutex_unlock(&errands->lock);
    return stopping;
}
