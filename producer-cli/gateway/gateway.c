#include "producer-cli/gateway/gateway.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base/clock.h"
#include "producer-cli/client/records/local_audit.h"
#include "producer-cli/gateway/http/listener.h"
#include "producer-cli/gateway/routes.h"
#include "worker/jail/client/user.h"

enum {
    ERRAND_THREADS = 8,
    TICK_MS = 50,
    CHECK_EVERY_MS = 2000,
};

typedef struct GatewayLife {
    Gateway gateway;
    int64_t drain_end_ms;
    int64_t check_ms; /* When to look at Kafka next. */
    Error check;
} GatewayLife;

static void check_kafka(void *context) {
    GatewayLife *life = context;
    Archive *archive = life->gateway.backend.archive;
    History history;
    if (archive_borrow(archive, NULL, &history, &life->check) == 0 &&
        topic_partition_count(history.cluster->client, history.cluster->topics->jobs,
                              &life->check) > 0)
        life->check.text[0] = '\0';
    archive_give_back(archive, &history);
}

static void on_checked(void *context) {
    GatewayLife *life = context;
    Backend *backend = &life->gateway.backend;
    if (life->check.text[0] && !backend->unready.text[0])
        log_warning("not ready: %s", life->check.text);
    backend->unready = life->check;
    life->check_ms = clock_steady_ms() + CHECK_EVERY_MS;
}

static void on_signal(int number, UNUSED short events, void *context) {
    GatewayLife *life = context;
    Gateway *gateway = &life->gateway;
    if (number == SIGCHLD)
        error_set(&gateway->backend.broken, 0, "the process that runs local jobs has died");
    /* A second signal ends the wait. */
    life->drain_end_ms = clock_steady_ms() +
                         (gateway->is_draining ? 0 : gateway->backend.settings->drain_timeout_ms);
    gateway->is_draining = true;
    http_server_drain(gateway->server);
    log_info("draining: %zu requests are open", http_server_requests(gateway->server));
}

static void on_tick(UNUSED int fd, UNUSED short events, void *context) {
    GatewayLife *life = context;
    Gateway *gateway = &life->gateway;
    Backend *backend = &gateway->backend;
    int64_t now_ms = clock_steady_ms();
    if (backend->broken.text[0] && !gateway->is_draining)
        on_signal(SIGTERM, 0, life);
    bool is_idle =
        !http_server_requests(gateway->server) && !(backend->local && desk_count(gateway->desk));
    if (gateway->is_draining && (is_idle || now_ms >= life->drain_end_ms))
        event_base_loopbreak(backend->loop);
    if (!backend->local && now_ms >= life->check_ms) {
        life->check_ms = INT64_MAX;
        pool_submit(backend->errands, check_kafka, on_checked, life);
    }
}

/* Only the launcher needs root, and it has been started. Nothing has been read from a caller. */
static int drop_privilege(const Backend *backend, Error *error) {
    const Settings *settings = backend->settings;
    if (geteuid() != 0)
        return 0;
    JailUser user = jail_user_of_caller();
    int r = settings->user ? jail_user_find(settings->user, &user, error) : 0;
    if (r < 0)
        return r;
    blob_store_prepare(backend->store);
    AUTO(free) char *audit = backend->local ? local_audit_path(settings) : NULL;
    AUTO(free) char *parts = audit ? xasprintf("%s.batches", audit) : NULL;
    if (audit && settings->user &&
        (close(open(parts, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) < 0 ||
         lchown(audit, user.uid, user.gid) < 0 || lchown(parts, user.uid, user.gid) < 0))
        return error_errno(error, "cannot give %s to the user %s", audit, settings->user);
    if ((r = jail_user_become(user, NULL, error)) == 0 && audit && access(audit, R_OK) < 0)
        return error_errno(error, "user %u cannot read %s (--audit-file names another)", user.uid,
                           audit);
    return r;
}

static int connect_redis(Backend *backend, Error *error) {
    Redis *redis;
    int r = redis_new(backend->settings->redis, &redis, error);
    return r < 0 ? r : redis_async_new(backend->loop, redis, &backend->redis, error);
}

static int start(Gateway *gateway, GatewayOptions options, Error *error) {
    Backend *backend = &gateway->backend;
    const Settings *settings = backend->settings;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    int r = settings->tenants ? tenants_load(&backend->tenants, settings->tenants, error) : 0;
    /* The address is tried first, but kept only after the fork, whose child would hold it too. */
    if (r < 0 || (r = listener_open(options.listen, !settings->tenants, error)) < 0)
        return r;
    close(r);
    backend->loop = event_base_new();
    if ((r = client_open(&backend->client, settings,
                         (ClientOptions){options.local, .loop = backend->loop}, error)) < 0 ||
        (r = blob_store_open(settings, &backend->store, error)) < 0 ||
        (!options.local && (r = connect_redis(backend, error)) < 0) ||
        (r = listener_open(options.listen, !settings->tenants, error)) < 0 ||
        (r = http_server_new(&gateway->server, backend->loop, r, settings, routes_attach(gateway),
                             error)) < 0 ||
        (r = drop_privilege(backend, error)) < 0)
        return r;
    backend->archive = archive_new(settings, options.local);
    backend->errands = pool_new(backend->loop, (PoolOptions){"errand", ERRAND_THREADS});
    backend->scans = pool_new(backend->loop, (PoolOptions){"scan", SCAN_THREADS});
    gateway->desk = desk_new(backend);
    return settings->console_memory_bytes
               ? follower_start(&backend->follower, settings, backend->archive, error)
               : 0;
}

static void run(GatewayLife *life) {
    const Backend *backend = &life->gateway.backend;
    const int signals[] = {SIGTERM, SIGINT, SIGCHLD};
    for (size_t i = 0; i < COUNT_OF(signals) - !backend->local; i++)
        event_add(evsignal_new(backend->loop, signals[i], on_signal, life), NULL);
    struct timeval interval = timeval_of_ms(TICK_MS);
    event_add(event_new(backend->loop, -1, EV_PERSIST, on_tick, life), &interval);
    event_base_dispatch(backend->loop);
}

int gateway_serve(const Settings *settings, GatewayOptions options, Error *error) {
    static GatewayLife life;
    Backend *backend = &life.gateway.backend;
    *backend = (Backend){settings, options.local, options.warm, clock_epoch_ms()};
    int r = start(&life.gateway, options, error);
    if (r == 0) {
        log_info("serving on %s://%s%s, with %s", settings->tls_cert ? "https" : "http",
                 strchr(options.listen, ':') ? "" : "127.0.0.1:", options.listen,
                 options.local ? "this machine's jail" : "the fleet");
        run(&life);
    }
    if (backend->follower) /* Its thread must not be in OpenSSL while exit() takes that down. */
        follower_lock(backend->follower);
    if (backend->client)
        client_close(backend->client);
    return r == 0 && backend->broken.text[0] ? error_set(error, -EIO, "%s", backend->broken.text)
                                             : r;
}
