#include "worker/egress/tls_server.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

enum { VALID_S = 30 * 24 * 3600 };

static void append_text(Buffer *out, BIO *text) {
    char *data = NULL;
    long size = BIO_get_mem_data(text, &data);
    buffer_append(out, data, (size_t)size);
}

void tls_server_make_identity(const Host *host, Buffer *certificate, Buffer *identity) {
    AUTO(free) char *name = xasprintf("%s:%s", host->is_address ? "IP" : "DNS", host->name);
    X509_EXTENSION *names = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, name);
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *made = X509_new();
    BIO *text = BIO_new(BIO_s_mem());
    if (!names || !key || !made || !text || !X509_set_version(made, X509_VERSION_3) ||
        !ASN1_INTEGER_set(X509_get_serialNumber(made), 1) ||
        !X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC,
                                    (const uint8_t *)"Mayfly", -1, -1, 0) ||
        !X509_set_issuer_name(made, X509_get_subject_name(made)) ||
        !X509_gmtime_adj(X509_getm_notBefore(made), -VALID_S) ||
        !X509_gmtime_adj(X509_getm_notAfter(made), VALID_S) || !X509_add_ext(made, names, -1) ||
        !X509_set_pubkey(made, key) || !X509_sign(made, key, EVP_sha256()) ||
        !PEM_write_bio_X509(text, made))
        abort();
    append_text(certificate, text);
    if (!PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL))
        abort();
    append_text(identity, text);
    BIO_free(text);
    X509_free(made);
    EVP_PKEY_free(key);
    X509_EXTENSION_free(names);
}

struct bufferevent *tls_server_open(const char *identity, struct event_base *base, int fd,
                                    int options) {
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    BIO *text = BIO_new_mem_buf(identity, -1);
    X509 *certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, NULL);
    SSL *session = context ? SSL_new(context) : NULL;
    if (!session || !SSL_use_certificate(session, certificate) || !SSL_use_PrivateKey(session, key))
        abort();
    SSL_set_options(session, SSL_OP_IGNORE_UNEXPECTED_EOF);
    EVP_PKEY_free(key);
    X509_free(certificate);
    BIO_free(text);
    SSL_CTX_free(context);
    return bufferevent_openssl_socket_new(base, fd, session, BUFFEREVENT_SSL_ACCEPTING, options);
}
