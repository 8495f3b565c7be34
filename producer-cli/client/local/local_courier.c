#include "producer-cli/client/local/local_courier.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "producer-cli/client/records/open_jobs.h"

enum { UNSENT_MAX_BYTES = 128 << 20 };

typedef struct LocalCaller {
    LocalCourier *courier;
    struct bufferevent *line;
    char name[24];
    size_t scanned; /* Of the input, without finding a line's end. */
    struct evbuffer *unsent;
    TAILQ_ENTRY(LocalCaller) link;
} LocalCaller;

typedef struct LocalJournal {
    const Job *job;
    int fd;
    TAILQ_ENTRY(LocalJournal) link;
} LocalJournal;

struct LocalCourier {
    int folder;
    Switchboard *switchboard;
    char socket_name[48];
    struct evconnlistener *listener;
    int listen_errno;
    unsigned long caller_count;
    int wake_fd;
    struct event *wake;

    pthread_mutex_t lock; /* Guards the lists, and each caller's `unsent`. */
    TAILQ_HEAD(, LocalCaller) callers;
    TAILQ_HEAD(, LocalJournal) journals;
};

static void caller_free(LocalCaller *caller) {
    pthread_mutex_lock(&caller->courier->lock);
    TAILQ_REMOVE(&caller->courier->callers, caller, link);
    pthread_mutex_unlock(&caller->courier->lock);
    bufferevent_free(caller->line);
    evbuffer_free(caller->unsent);
    free(caller);
}

static void on_hang_up(UNUSED struct bufferevent *line, UNUSED short what, void *context) {
    caller_free(context);
}

static void on_readable(struct bufferevent *line, void *context) {
    LocalCaller *caller = context;
    struct evbuffer *input = bufferevent_get_input(line);
    for (struct evbuffer_ptr end; evbuffer_ptr_set(input, &end, caller->scanned, EVBUFFER_PTR_SET),
                                  (end = evbuffer_search(input, "\n", 1, &end)).pos >= 0;) {
        Bytes text = {(const char *)evbuffer_pullup(input, end.pos + 1), (size_t)end.pos};
        switchboard_post(caller->courier->switchboard, text, caller->name);
        evbuffer_drain(input, text.size + 1);
        caller->scanned = 0;
    }
    if ((caller->scanned = evbuffer_get_length(input)) > CALL_MESSAGE_MAX_BYTES)
        caller_free(caller);
}

static void on_accept(struct evconnlistener *listener, int fd, UNUSED struct sockaddr *address,
                      UNUSED int size, void *context) {
    LocalCourier *courier = context;
    LocalCaller *caller = xcalloc(1, sizeof *caller);
    *caller = (LocalCaller){
        courier,
        bufferevent_socket_new(evconnlistener_get_base(listener), fd, BEV_OPT_CLOSE_ON_FREE),
        .unsent = evbuffer_new()};
    snprintf(caller->name, sizeof caller->name, "%lu", ++courier->caller_count);
    bufferevent_setcb(caller->line, on_readable, NULL, on_hang_up, caller);
    bufferevent_enable(caller->line, EV_READ);
    pthread_mutex_lock(&courier->lock);
    TAILQ_INSERT_HEAD(&courier->callers, caller, link);
    pthread_mutex_unlock(&courier->lock);
}

/* With the lock held. Returns whether something is left that the socket had no room for. */
static bool write_unsent(LocalCaller *caller) {
    int written = 1;
    while (written > 0 && evbuffer_get_length(caller->unsent))
        written = evbuffer_write(caller->unsent, bufferevent_getfd(caller->line));
    return evbuffer_get_length(caller->unsent) && errno == EAGAIN;
}

/* A caller that is slow to read is tried again each millisecond. */
static void on_wake(int fd, UNUSED short events, void *context) {
    LocalCourier *courier = context;
    eventfd_read(fd, &(eventfd_t){0});
    bool is_behind = false;
    LocalCaller *caller;
    pthread_mutex_lock(&courier->lock);
    TAILQ_FOREACH (caller, &courier->callers, link)
        is_behind |= write_unsent(caller);
    pthread_mutex_unlock(&courier->lock);
    struct timeval pause = timeval_of_ms(1);
    event_add(courier->wake, is_behind ? &pause : NULL);
}

static void port_send(void *context, const char *reply_to, Bytes message) {
    LocalCourier *courier = context;
    LocalCaller *caller;
    pthread_mutex_lock(&courier->lock);
    TAILQ_FOREACH (caller, &courier->callers, link)
        if (text_equal(caller->name, reply_to))
            break;
    if (caller && evbuffer_get_length(caller->unsent) < UNSENT_MAX_BYTES) {
        evbuffer_add(caller->unsent, message.data, message.size);
        evbuffer_add(caller->unsent, "\n", 1);
        if (write_unsent(caller))
            eventfd_write(courier->wake_fd, 1);
    }
    pthread_mutex_unlock(&courier->lock);
}

static int write_head(const LocalCourier *courier, int fd, const Job *job, const char *address) {
    json_auto_t *names =
        json_pack("{ss ss? sb sI ss ss}", "id", job->id, "batch", job->batch, "episode",
                  job->episode != NULL, "started_ms", (json_int_t)clock_epoch_ms(), "address",
                  address, "socket", courier->socket_name);
    AUTO(buffer_clear) Buffer head = {0};
    text_append_json(&head, names, JSON_COMPACT);
    buffer_append(&head, "\n", 1);
    if (job->episode) {
        json_auto_t *description = job_to_json(job);
        text_append_json(&head, description, JSON_COMPACT);
    }
    return fd_write_all(fd, buffer_bytes(&head));
}

/* The journal gets its name only when it is locked, or it would look like a dead worker's. */
static int port_open(void *context, const Job *job, const char *address, Error *error) {
    LocalCourier *courier = context;
    int folder = courier->folder;
    if (!courier->listener)
        return error_set(error, -EIO, "cannot listen in the folder beside the audit file: %s",
                         strerror(courier->listen_errno));
    RandomId draft = random_id();
    AUTO(close)
    int fd = openat(folder, draft.hex, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0 || write_head(courier, fd, job, address) < 0 ||
        renameat2(folder, draft.hex, folder, open_job_journal(address).text, RENAME_NOREPLACE) <
            0) {
        int r = error_errno(error, "cannot keep its journal");
        unlinkat(folder, draft.hex, 0);
        return r;
    }
    if (linkat(folder, courier->socket_name, folder, open_job_socket(address).text, 0) < 0) {
        int r = error_errno(error, "cannot make its socket");
        unlinkat(folder, open_job_journal(address).text, 0);
        return r;
    }
    LocalJournal *journal = xcalloc(1, sizeof *journal);
    *journal = (LocalJournal){job, fd_take(&fd)};
    pthread_mutex_lock(&courier->lock);
    TAILQ_INSERT_HEAD(&courier->journals, journal, link);
    pthread_mutex_unlock(&courier->lock);
    return 0;
}

static LocalJournal *find_journal(LocalCourier *courier, const Job *job, bool takes_it) {
    LocalJournal *journal;
    pthread_mutex_lock(&courier->lock);
    TAILQ_FOREACH (journal, &courier->journals, link)
        if (journal->job == job)
            break;
    if (journal && takes_it)
        TAILQ_REMOVE(&courier->journals, journal, link);
    pthread_mutex_unlock(&courier->lock);
    return journal;
}

/* The break comes first, so that a write which was cut short spoils no later line. */
static int port_record(void *context, const Job *job, const char *line, Error *error) {
    AUTO(free) char *text = xasprintf("\n%s", line);
    int r = fd_write_all(find_journal(context, job, false)->fd, bytes_of(text));
    return r < 0 ? error_set(error, -ENOSPC, "cannot add to the journal: %s", strerror(-r)) : 0;
}

void local_courier_forget(LocalCourier *courier, const Job *job) {
    AUTO(free) LocalJournal *journal = find_journal(courier, job, true);
    AUTO(arena_clear) Arena arena = {0};
    if (!journal)
        return;
    unlinkat(courier->folder, open_job_journal(job_address(job, &arena)).text, 0);
    close(journal->fd);
}

static void port_close(void *context, const Job *job, const char *address, const char *farewell) {
    LocalCourier *courier = context;
    open_job_end(courier->folder, address, farewell);
    if (!job->episode)
        local_courier_forget(courier, job);
}

LocalCourier *local_courier_new(int folder) {
    LocalCourier *courier = xcalloc(1, sizeof *courier);
    *courier = (LocalCourier){folder, .wake_fd = -1};
    pthread_mutex_init(&courier->lock, NULL);
    TAILQ_INIT(&courier->callers);
    TAILQ_INIT(&courier->journals);
    return courier;
}

void local_courier_connect(LocalCourier *courier, Switchboard *switchboard) {
    courier->switchboard = switchboard;
    switchboard_connect(switchboard,
                        (SwitchboardPorts){courier, port_open, port_record, port_send, port_close});
}

void local_courier_listen(LocalCourier *courier, struct event_base *loop) {
    if (courier->listener || courier->listen_errno)
        return;
    snprintf(courier->socket_name, sizeof courier->socket_name, "%s.worker", random_id().hex);
    struct sockaddr_un address = open_jobs_socket_address(courier->folder, courier->socket_name);
    errno = -courier->folder;
    if (courier->folder >= 0 && (courier->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0)
        courier->listener = evconnlistener_new_bind(
            loop, on_accept, courier, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, SOMAXCONN,
            (const struct sockaddr *)&address, sizeof address);
    if (!courier->listener) {
        courier->listen_errno = errno ?: EIO;
        return;
    }
    courier->wake = event_new(loop, courier->wake_fd, EV_READ, on_wake, courier);
    event_add(courier->wake, NULL);
    open_jobs_drop_old_farewells(courier->folder);
}

void local_courier_free(LocalCourier *courier) {
    for (LocalCaller *caller = TAILQ_FIRST(&courier->callers), *next; caller; caller = next) {
        next = TAILQ_NEXT(caller, link);
        write_unsent(caller);
        caller_free(caller);
    }
    if (courier->listener) {
        unlinkat(courier->folder, courier->socket_name, 0);
        evconnlistener_free(courier->listener);
        event_free(courier->wake);
    }
    fd_close(&courier->wake_fd);
    free(courier);
}
