#include "worker/egress/tls_client.h"

#include <event2/bufferevent_ssl.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <sys/mman.h>
#include <sys/stat.h>

void tls_client_init(TlsClient *client, const char *authorities_path) {
    *client = (TlsClient){bytes_of("")};
    AUTO(close) int fd = open(authorities_path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    const char *text = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (text != MAP_FAILED)
        client->authorities = (Bytes){text, (size_t)status.st_size};
}

static SSL_CTX *make_context(Bytes authorities) {
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    BIO *text = BIO_new_mem_buf(authorities.data, (int)authorities.size);
    if (!context || !text)
        abort();
    for (X509 *each; (each = PEM_read_bio_X509_AUX(text, NULL, NULL, NULL)); X509_free(each))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each);
    BIO_free(text);
    ERR_clear_error();
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Many servers just close. The client sees from HTTP's framing whether all has arrived. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    return context;
}

struct bufferevent *tls_client_open(TlsClient *client, struct event_base *base, int fd,
                                    const Host *host, int options) {
    if (!client->context)
        client->context = make_context(client->authorities);
    SSL *session = SSL_new(client->context);
    if (!session || !SSL_set1_host(session, host->name) ||
        (!host->is_address && !SSL_set_tlsext_host_name(session, host->name)))
        return NULL;
    return bufferevent_openssl_socket_new(base, fd, session, BUFFEREVENT_SSL_CONNECTING, options);
}

const char *tls_client_failure(struct bufferevent *stream) {
    long verdict = SSL_get_verify_result(bufferevent_openssl_get_ssl(stream));
    if (verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    for (unsigned long code; (code = bufferevent_get_openssl_error(stream));)
        if (ERR_GET_LIB(code) == ERR_LIB_SSL)
            return ERR_reason_error_string(code);
    return NULL;
}
