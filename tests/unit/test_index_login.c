/* How an index's login is read from its URL, and which requests get it. */
#include "common/base/text.h"
#include "tests/unit/unit.h"
#include "worker/run/packages/index.h"

static void the_login_leaves_the_url(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    static const Pair cases[] = {{"me:pw", "Basic bWU6cHc="},
                                 {"a@b:#%2F", "Basic YUBiOiMv"},
                                 {"token", "Basic dG9rZW46"},
                                 {":t.k", "Bearer t.k"}};
    PackageIndex index;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *text = arena_printf(&arena, "https://%s@index.test/feed@View", cases[i].name);
        assert_int_equal(package_index_parse(text, &arena, &index, NULL), 0);
        assert_string_equal(index.url, "https://index.test/feed@View");
        assert_string_equal(index.host, "index.test:443");
        assert_string_equal(index.login->authorization, cases[i].value);
    }
    assert_int_equal(package_index_parse("http://index.test/feed@View", &arena, &index, NULL), 0);
    assert_null(index.login);
    const char *bad[] = {"me:pw@index.test", "https://me:p/w@index.test/",
                         "http://:a%0Ab@index.test"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(package_index_parse(bad[i], &arena, &index, NULL), -EINVAL);
}

static const IndexLogin login = {{"index.test", 443}, true, "/api/npm/all/", "Basic x"};

static bool gets_login(const char *request) {
    AUTO(buffer_clear) Buffer head = {0};
    buffer_printf(&head,
                  "%s HTTP/1.1\r\nHost: index.test:443\r\nX-Original-URL: /\r\nAccept: a\r\n\r\n",
                  request);
    if (!login_add(&login, &head))
        return false;
    assert_string_equal(
        strchr(head.data, '\n') + 1,
        "Accept: a\r\nHost: index.test\r\nAuthorization: Basic x\r\nConnection: close\r\n\r\n");
    return true;
}

static void only_reading_a_package_gets_the_login(UNUSED void **state) {
    const char *allowed[] = {"GET /api/npm/all/a",         "HEAD /api/npm/all/a/",
                             "GET /api/npm/all/@s%2fauth", "GET /api/npm/all/auth/-/auth-1.tgz",
                             "GET /f/a-1%2Bcpu.whl?x=1",   "GET /download/@s/a/1.0.0/00ff"};
    const char *refused[] = {"PUT /api/npm/all/a",
                             "TRACE /api/npm/all/a",
                             "GET /api/npm/auth",
                             "GET /api/npm/all/",
                             "GET /api/npm/all/-/whoami",
                             "GET /api/npm/all/auth/a.tgz",
                             "GET /api/npm/all/..%2fauth",
                             "GET /api/npm/all/%252e%252e",
                             "GET /keys;a.whl",
                             "GET /keys?a.whl",
                             "GET /keys#a.whl",
                             "GET /keys%00.whl"};
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        if (!gets_login(allowed[i]))
            fail_msg("%s gets no login", allowed[i]);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (gets_login(refused[i]))
            fail_msg("%s gets the login", refused[i]);
    assert_false(login_is_for(&login, &(Host){"index.test", 80}));
    assert_false(login_is_for(&login, &(Host){"files.test", 443}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_login_leaves_the_url),
        cmocka_unit_test(only_reading_a_package_gets_the_login),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
