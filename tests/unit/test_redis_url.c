#include "common/redis/url.h"
#include "tests/unit/unit.h"

static RedisUrl parse(Arena *arena, const char *text) {
    RedisUrl url = {0};
    Error error;
    if (redis_url_parse(text, arena, &url, &error) < 0)
        fail_msg("%s: %s", text, error.text);
    return url;
}

static void addresses(UNUSED void **state) {
    static const Pair names[] = {
        {"redis://cache", "cache:6379"},        {"REDIS://cache:7000/", "cache:7000"},
        {"cache:7000", "cache:7000"},           {"redis://[::1]", "[::1]:6379"},
        {"redis://[::1]:7000/2", "[::1]:7000"}, {"unix://:pw@/run/r.sock?db=2", "/run/r.sock"},
    };
    AUTO(arena_clear) Arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_string_equal(parse(&arena, names[i].name).name, names[i].value);
    assert_string_equal(parse(&arena, "redis://[::1]:7000").host, "::1");
    assert_int_equal(parse(&arena, "redis://cache/12").database, 12);
    assert_int_equal(parse(&arena, "unix:///r.sock?db=3").database, 3);
}

static void logins(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    RedisUrl url = parse(&arena, "redis://ann:p%40ss%2f@cache");
    assert_string_equal(url.user, "ann");
    assert_string_equal(url.password, "p@ss/");

    url = parse(&arena, "redis://:a@b/c?d:e%@cache");
    assert_null(url.user);
    assert_string_equal(url.password, "a@b/c?d:e%");
    assert_string_equal(url.host, "cache");

    assert_string_equal(parse(&arena, "redis://alone@cache").password, "alone");
    assert_null(parse(&arena, "redis://cache").password);
}

static void tls_options(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    RedisUrl url = parse(&arena, "rediss://c/1?ssl_ca_certs=/a%20b&ssl_certfile=/c&ssl_keyfile=/k");
    assert_true(url.tls);
    assert_string_equal(url.ca_file, "/a b");
    assert_string_equal(url.certificate_file, "/c");
    assert_string_equal(url.key_file, "/k");
}

static void sentinels(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    RedisUrl url = parse(&arena, "rediss+sentinel://:pw@a,[::1]:7000/main/2?sentinel_password=s");
    assert_string_equal(url.name, "a,[::1]:7000/main");
    assert_string_equal(url.password, "pw");
    assert_int_equal(url.database, 2);
    assert_int_equal(url.sentinels.count, 2);
    assert_string_equal(url.sentinels.items[0].name, "a:26379");
    assert_string_equal(url.sentinels.items[1].password, "s");
    assert_true(url.tls && url.sentinels.items[1].tls);
}

static void mistakes_are_named_without_the_password(UNUSED void **state) {
    static const Pair mistakes[] = {
        {"http://:hunter2@cache", "unknown scheme"},
        {"redis://:hunter2@", "no host"},
        {"redis+sentinel://:hunter2@a,/main", "no host"},
        {"redis+sentinel://:hunter2@a", "primary's name"},
        {"redis+cluster://:hunter2@a", "unknown scheme"},
        {"redis://ann:hunter2", "port"},
        {"redis://:hunter2@cache:0", "port"},
        {"redis://:hunter2@cache:65536", "port"},
        {"redis://:hunter2@cache/one", "database"},
        {"redis://:hunter2@[::1", "IPv6"},
        {"redis://cache?password=hunter2", "takes only"},
        {"redis://cache?hunter2", "no value"},
        {"redis://:hunter2@cache?ssl_ca_certs=/ca", "does not ask for TLS"},
        {"unix://:hunter2@r.sock", "absolute path"},
        {"", "no host"},
    };
    AUTO(arena_clear) Arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        Error error;
        assert_int_equal(redis_url_parse(mistakes[i].name, &arena, &(RedisUrl){0}, &error),
                         -EINVAL);
        assert_contains(error.text, mistakes[i].value);
        assert_null(strstr(error.text, "hunter2"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses),
        cmocka_unit_test(logins),
        cmocka_unit_test(tls_options),
        cmocka_unit_test(sentinels),
        cmocka_unit_test(mistakes_are_named_without_the_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
