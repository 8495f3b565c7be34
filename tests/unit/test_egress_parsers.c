/* The proxy's HTTP and TLS parsers. */
#include "tests/unit/unit.h"

#include <openssl/ssl.h>

#include "worker/egress/http.h"
#include "worker/egress/tls.h"

enum { RECORD_HEADER_SIZE = 5 };

static void test_a_request_is_rewritten_for_the_checked_host(UNUSED void **state) {
    Bytes in = bytes_of("POST http://A.test:8080?q HTTP/1.1\r\nHost: other.test\r\n"
                        "Proxy-Authorization: x\r\nConnection: upgrade\nContent-Length: 2\r\n\r\n");
    AUTO(buffer_clear) Buffer out = {0};
    RequestHead request;
    for (size_t size = 0; size < in.size; size++)
        assert_int_equal(http_read_request((Bytes){in.data, size}, NULL, &request, &out, NULL), 0);
    assert_int_equal(http_read_request(in, NULL, &request, &out, NULL), in.size);
    assert_int_equal(http_read_body(bytes_of("hiGET"), &request.body, &out), 2);
    assert_int_equal(http_read_body(bytes_of("GET"), &request.body, &out), 3);
    assert_string_equal(out.data, "POST /?q HTTP/1.1\r\nHost: a.test:8080\r\nContent-Length: 2\r\n"
                                  "Connection: close\r\n\r\nhi");
}

static void test_ambiguous_requests_are_refused(UNUSED void **state) {
#define GET "GET http://a.test/ HTTP/1.1\r\n"
    static const char *const texts[] = {
        "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET ftp://a.test/ HTTP/1.1\r\n\r\n",
        "GET http://a.test@b.test/ HTTP/1.1\r\n\r\n",
        "GET http://a.test#.b.test/ HTTP/1.1\r\n\r\n",
        "GET http://a.test/\rHost:b HTTP/1.1\r\n\r\n",
        "GET  http://a.test/ HTTP/1.1\r\n\r\n",
        "CONNECT a.test HTTP/1.1\r\n\r\n",
        "CONNECT a.test:443/x HTTP/1.1\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\n",
        "\x16\x03\x01",
        GET "Host : b.test\r\n\r\n",
        GET "A: b\r\n Host: b.test\r\n\r\n",
        GET "A: b\rHost: b.test\r\n\r\n",
        GET "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        GET "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        GET "Content-Length: +1\r\n\r\n",
        GET "Transfer-Encoding: gzip, chunked\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        AUTO(buffer_clear) Buffer out = {0};
        RequestHead request;
        if (http_read_request(bytes_of(texts[i]), NULL, &request, &out, NULL) != -EPROTO)
            fail_msg("accepted: %s", texts[i]);
    }
}

static void test_an_endless_head_is_refused(UNUSED void **state) {
    static char text[HTTP_HEAD_SIZE_MAX];
    memset(text, 'A', sizeof text);
    RequestHead request;
    assert_int_equal(http_read_request((Bytes){text, sizeof text}, NULL, &request, NULL, NULL),
                     -EPROTO);
}

static void test_chunks_are_framed_anew(UNUSED void **state) {
    Bytes in = bytes_of("0A;x=\"y\r\n0123456789\r\n0\r\nHost: b.test\r\n\r\nGET / HTTP/1.1\r\n");
    AUTO(buffer_clear) Buffer out = {0};
    HttpBody body = {.next = BODY_CHUNK_SIZE};
    while (in.size > 0) {
        ssize_t used = http_read_body(in, &body, &out);
        assert_true(used > 0);
        in = (Bytes){in.data + used, in.size - (size_t)used};
    }
    assert_string_equal(out.data, "a\r\n0123456789\r\n0\r\n\r\n");
    body.next = BODY_CHUNK_SIZE;
    assert_int_equal(http_read_body(bytes_of("0x1\r\n"), &body, &out), -EPROTO);
    body = (HttpBody){.next = BODY_CHUNK_END};
    assert_int_equal(http_read_body(bytes_of("more\r\n"), &body, &out), -EPROTO);
}

static void test_the_final_response_closes_the_connection(UNUSED void **state) {
    AUTO(buffer_clear) Buffer out = {0};
    bool is_final;
    assert_true(http_read_response(bytes_of("HTTP/1.1 100 Continue\r\n\r\n"), &is_final, &out) > 0);
    assert_false(is_final);
    http_read_response(bytes_of("HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nA: b\r\n\r\n"),
                       &is_final, &out);
    assert_true(is_final);
    assert_string_equal(out.data, "HTTP/1.1 100 Continue\r\n\r\n"
                                  "HTTP/1.1 200 OK\r\nA: b\r\nConnection: close\r\n\r\n");
}

/* What OpenSSL really sends. */
static void make_hello(const char *name, Buffer *out) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (name)
        SSL_set_tlsext_host_name(ssl, name);
    SSL_connect(ssl);
    char *data;
    long size = BIO_get_mem_data(SSL_get_wbio(ssl), &data);
    buffer_append(out, data, (size_t)size);
    SSL_free(ssl);
    SSL_CTX_free(context);
}

static int check(Bytes stream, const char *text) {
    Host host;
    assert_true(host_parse(bytes_of(text), HTTPS_PORT, &host));
    return tls_check_hello(stream, &host, NULL);
}

static void test_the_server_name_must_be_the_host(UNUSED void **state) {
    AUTO(buffer_clear) Buffer named = {0};
    AUTO(buffer_clear) Buffer unnamed = {0};
    make_hello("A.test", &named);
    make_hello(NULL, &unnamed);
    assert_int_equal(check(buffer_bytes(&named), "a.test"), 0);
    assert_int_equal(check(buffer_bytes(&named), "b.test"), -EACCES);
    assert_int_equal(check(buffer_bytes(&named), "192.0.2.1"), -EACCES);
    assert_int_equal(check(buffer_bytes(&unnamed), "a.test"), -EACCES);
    assert_int_equal(check(buffer_bytes(&unnamed), "192.0.2.1"), 0);
    assert_int_equal(check(bytes_of("GET / HTTP/1.1\r\n"), "a.test"), -EACCES);
    assert_int_equal(check(bytes_of("\x15\x03\x01"), "a.test"), -EACCES);
}

static void test_a_hello_split_over_records_is_still_read(UNUSED void **state) {
    AUTO(buffer_clear) Buffer whole = {0};
    AUTO(buffer_clear) Buffer split = {0};
    make_hello("a.test", &whole);
    for (size_t i = RECORD_HEADER_SIZE; i < whole.size; i++) {
        assert_int_equal(check(buffer_bytes(&split), "b.test"), -EAGAIN);
        buffer_append(&split, (char[]){22, 3, 1, 0, 1, whole.data[i]}, RECORD_HEADER_SIZE + 1);
    }
    assert_int_equal(check(buffer_bytes(&split), "a.test"), 0);
    assert_int_equal(check(buffer_bytes(&split), "b.test"), -EACCES);
}

static void test_a_second_server_name_is_refused(UNUSED void **state) {
    static const char extension[] = {0, 0, 0, 6, 0, 4, 0, 0, 1, 'a'};
    for (char count = 1; count <= 2; count++) {
        char size = (char)(count * sizeof extension);
        char start[49] = {22, 3, 1, 0, (char)(44 + size), 1, 0, 0, (char)(40 + size), [48] = size};
        AUTO(buffer_clear) Buffer hello = {0};
        buffer_append(&hello, start, sizeof start);
        for (char i = 0; i < count; i++)
            buffer_append(&hello, extension, sizeof extension);
        assert_int_equal(check(buffer_bytes(&hello), "a"), count == 1 ? 0 : -EACCES);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_request_is_rewritten_for_the_checked_host),
        cmocka_unit_test(test_ambiguous_requests_are_refused),
        cmocka_unit_test(test_an_endless_head_is_refused),
        cmocka_unit_test(test_chunks_are_framed_anew),
        cmocka_unit_test(test_the_final_response_closes_the_connection),
        cmocka_unit_test(test_the_server_name_must_be_the_host),
        cmocka_unit_test(test_a_hello_split_over_records_is_still_read),
        cmocka_unit_test(test_a_second_server_name_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
