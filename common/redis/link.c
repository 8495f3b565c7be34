#include "common/redis/link.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "common/base/clock.h"

enum { WRITE_MAX_BYTES = 1 << 20 };

static int tls_error(Error *error, const char *context) {
    unsigned long code = ERR_get_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return error_set(error, -EPROTO, "%s: %s", context, reason ? reason : "no reason given");
}

int redis_link_init(RedisLink *link, const RedisUrl *url, Error *error) {
    *link = (RedisLink){.fd = -1};
    if (!url->tls)
        return 0;
    ERR_clear_error();
    link->tls = SSL_CTX_new(TLS_client_method());
    if (!link->tls)
        return tls_error(error, "cannot set up TLS for Redis");
    SSL_CTX_set_min_proto_version(link->tls, TLS1_2_VERSION);
    SSL_CTX_set_verify(link->tls, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_options(link->tls, SSL_OP_IGNORE_UNEXPECTED_EOF); /* Replies carry their length. */
    if ((url->ca_file ? SSL_CTX_load_verify_locations(link->tls, url->ca_file, NULL)
                      : SSL_CTX_set_default_verify_paths(link->tls)) != 1)
        return tls_error(error, "cannot load the Redis URL's ssl_ca_certs");
    if (!url->certificate_file)
        return 0;
    if (SSL_CTX_use_certificate_chain_file(link->tls, url->certificate_file) != 1)
        return tls_error(error, "cannot load the Redis URL's ssl_certfile");
    const char *key_file = url->key_file ? url->key_file : url->certificate_file;
    if (SSL_CTX_use_PrivateKey_file(link->tls, key_file, SSL_FILETYPE_PEM) != 1)
        return tls_error(error, "cannot load the Redis URL's ssl_keyfile");
    return 0;
}

void redis_link_close(RedisLink *link) {
    SSL_free(TAKE(link->session));
    fd_close(&link->fd);
}

void redis_link_clear(RedisLink *link) {
    redis_link_close(link);
    SSL_CTX_free(TAKE(link->tls));
}

static void set_timeout(int fd, int timeout_ms) {
    struct timeval timeout = timeval_of_ms(timeout_ms);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

/* Returns the socket. */
static int connect_to(const struct sockaddr *address, socklen_t size, int timeout_ms) {
    AUTO(close) int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    set_timeout(fd, timeout_ms); /* Linux applies it to connect() too. */
    if (address->sa_family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    while (connect(fd, address, size) < 0 && errno != EISCONN) {
        if (errno != EINTR)
            return errno == EINPROGRESS || errno == EALREADY ? -ETIMEDOUT : -errno;
    }
    return fd_take(&fd);
}

static int connect_to_path(const char *path, int timeout_ms, Error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = -ENAMETOOLONG;
    if (strlen(path) < sizeof address.sun_path) {
        memcpy(address.sun_path, path, strlen(path));
        fd = connect_to((struct sockaddr *)&address, sizeof address, timeout_ms);
    }
    return fd < 0 ? error_set(error, fd, "%s", strerror(-fd)) : fd;
}

static int connect_to_host(const RedisUrl *url, int timeout_ms, Error *error) {
    AUTO(free) char *port = xasprintf("%d", url->port);
    struct addrinfo *found = NULL;
    int r = getaddrinfo(url->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r != 0)
        return error_set(error, -EHOSTUNREACH, "%s", gai_strerror(r));
    /* The addresses share the time, so that a name with many cannot make the wait longer. */
    int count = 0;
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        count++;
    int fd = -EHOSTUNREACH;
    for (const struct addrinfo *each = found; each && fd < 0; each = each->ai_next)
        fd = connect_to(each->ai_addr, each->ai_addrlen, timeout_ms / count + 1);
    freeaddrinfo(found);
    return fd < 0 ? error_set(error, fd, "%s", strerror(-fd)) : fd;
}

/* OpenSSL uses write(), even while reading, so MSG_NOSIGNAL cannot stop SIGPIPE. */
static sigset_t sigpipe_hold(void) {
    sigset_t held;
    sigset_t before;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    return before;
}

static void sigpipe_release_at_exit(const sigset_t *before) {
    int saved = errno;
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    sigtimedwait(&held, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, before, NULL);
    errno = saved;
}

typedef enum LinkStep { STEP_HANDSHAKE, STEP_READ, STEP_WRITE } LinkStep;

static int tls_step(RedisLink *link, LinkStep step, char *data, int size) {
    AUTO(sigpipe_release) sigset_t before = sigpipe_hold();
    ERR_clear_error();
    if (step == STEP_HANDSHAKE)
        return SSL_connect(link->session);
    return step == STEP_READ ? SSL_read(link->session, data, size)
                             : SSL_write(link->session, data, size);
}

/* Returns a positive count. */
static int transfer(RedisLink *link, LinkStep step, char *data, int size, Error *error) {
    int count = 0;
    do {
        errno = 0;
        if (link->session)
            count = tls_step(link, step, data, size);
        else if (step == STEP_READ)
            count = (int)recv(link->fd, data, size, 0);
        else
            count = (int)send(link->fd, data, size, MSG_NOSIGNAL);
    } while (count <= 0 && errno == EINTR);
    if (count > 0)
        return count;

    int cause = errno;
    if (link->session && SSL_get_verify_result(link->session) != X509_V_OK)
        return error_set(error, -EPROTO, "its certificate is not trusted (%s; see ssl_ca_certs)",
                         X509_verify_cert_error_string(SSL_get_verify_result(link->session)));
    if (link->session && SSL_get_error(link->session, count) == SSL_ERROR_SSL)
        return tls_error(error, "TLS failed");
    if (cause == EAGAIN)
        return error_set(error, -ETIMEDOUT, "%s timed out",
                         step == STEP_HANDSHAKE ? "the TLS handshake" : "the request");
    return error_set(error, -ECONNRESET, "it closed the connection%s",
                     link->session ? "" : " (a server with TLS needs rediss://)");
}

static int start_tls(RedisLink *link, const char *host, Error *error) {
    struct in6_addr ignored;
    bool numeric =
        inet_pton(AF_INET, host, &ignored) == 1 || inet_pton(AF_INET6, host, &ignored) == 1;
    link->session = SSL_new(link->tls);
    if (!link->session || SSL_set_fd(link->session, link->fd) != 1 ||
        SSL_set1_host(link->session, host) != 1 ||
        (!numeric && SSL_set_tlsext_host_name(link->session, host) != 1))
        return tls_error(error, "cannot start TLS");
    return transfer(link, STEP_HANDSHAKE, NULL, 0, error);
}

int redis_link_open(RedisLink *link, const RedisUrl *url, int timeout_ms, Error *error) {
    redis_link_close(link);
    int fd = url->host ? connect_to_host(url, timeout_ms, error)
                       : connect_to_path(url->socket_path, timeout_ms, error);
    if (fd < 0)
        return fd;
    link->fd = fd;
    set_timeout(fd, timeout_ms);
    int r = link->tls ? start_tls(link, url->host, error) : 0;
    if (r < 0)
        redis_link_close(link);
    return r < 0 ? r : 0;
}

bool redis_link_is_usable(const RedisLink *link) {
    struct pollfd watch = {.fd = link->fd, .events = POLLRDHUP};
    return link->fd >= 0 && poll(&watch, 1, 0) <= 0;
}

int redis_link_write(RedisLink *link, Bytes bytes, Error *error) {
    for (size_t done = 0; done < bytes.size;) {
        size_t size = bytes.size - done < WRITE_MAX_BYTES ? bytes.size - done : WRITE_MAX_BYTES;
        int count = transfer(link, STEP_WRITE, (char *)bytes.data + done, (int)size, error);
        if (count < 0)
            return count;
        done += count;
    }
    return 0;
}

int redis_link_read(RedisLink *link, char *out, int capacity, Error *error) {
    return transfer(link, STEP_READ, out, capacity, error);
}
