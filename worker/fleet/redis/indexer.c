#include "worker/fleet/redis/indexer.h"

#include <event2/event.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/redis/session_index.h"

enum { PERIOD_MS = 10000 };

struct Indexer {
    const Settings *settings;
    const Topics *topics;
    Pool *pool;
    struct event *timer;
    bool saw_session; /* Since the last turn began. */
    bool may_create;  /* The same, as the thread sees it. */
};

static void update(void *context) {
    const Indexer *indexer = context;
    const Settings *settings = indexer->settings;
    AUTO(redis_free) Redis *redis = NULL;
    AUTO(reader_free) Reader *reader = NULL;
    Error error;
    if (redis_new(settings->redis, &redis, &error) < 0)
        return;
    SessionIndex index = {redis, NULL, settings->topic_prefix, indexer->topics->audit,
                          indexer->pool};
    if (!session_index_take_turn(&index, indexer->may_create, PERIOD_MS / 2))
        return;
    int r = reader_new_frugal(settings, &reader, &error);
    index.reader = reader;
    if (r < 0 || session_index_update(&index, &error) < 0)
        log_debug("cannot update the session index: %s", error.text);
}

static void wait_for_turn(void *context) {
    struct timeval period = timeval_of_ms(PERIOD_MS);
    evtimer_add(((Indexer *)context)->timer, &period);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short events, void *context) {
    Indexer *indexer = context;
    indexer->may_create = indexer->saw_session;
    indexer->saw_session = false;
    pool_submit(indexer->pool, update, wait_for_turn, indexer);
}

Indexer *indexer_new(struct event_base *loop, const Settings *settings, const Topics *topics) {
    Indexer *indexer = xcalloc(1, sizeof *indexer);
    *indexer = (Indexer){settings, topics, pool_new(loop, (PoolOptions){"indexer", 1}),
                         evtimer_new(loop, on_timer, indexer)};
    wait_for_turn(indexer);
    return indexer;
}

void indexer_free(Indexer *indexer) {
    event_free(indexer->timer);
    pool_free(indexer->pool);
    free(indexer);
}

void indexer_note_session(Indexer *indexer) {
    indexer->saw_session = true;
}
