/* Names, rules and address ranges, as pure functions: nothing here opens a connection. */
#include "tests/unit/unit.h"

#include "worker/egress/egress.h"
#include "worker/egress/policy.h"

#define STRINGS(...)                                                                               \
    ((Strings){(const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))})

static Address address_of(const char *text) {
    Address address;
    assert_true(address_parse(text, &address));
    return address;
}

static Host host_of(const char *text) {
    Host host;
    if (!host_parse(bytes_of(text), 443, &host))
        fail_msg("%s does not parse", text);
    return host;
}

static void test_only_public_addresses_are_unrestricted(UNUSED void **state) {
    struct {
        const char *kind;
        Strings addresses;
    } cases[] = {
        {"loopback", STRINGS("127.0.0.1", "127.255.255.255", "0.0.0.0", "0.1.2.3", "::1",
                             "::", "::ffff:127.0.0.1", "64:ff9b::7f00:1")},
        {"private", STRINGS("10.0.0.0", "10.255.255.255", "172.16.0.0", "172.31.255.255",
                            "192.168.1.1", "100.64.0.0", "100.127.255.255", "168.63.129.16",
                            "fc00::1", "fd00:ec2::254", "::ffff:a00:1")},
        {"link-local", STRINGS("169.254.169.254", "fe80::1", "febf::1", "64:ff9b::a9fe:a9fe")},
        {"multicast", STRINGS("224.0.0.1", "239.255.255.255", "ff02::1")},
        {"reserved", STRINGS("255.255.255.255", "192.0.0.192", "198.19.255.255", "::127.0.0.1",
                             "2002:7f00:1::", "2001::1", "2001:db8::1", "fec0::1", "64:ff9b:1::1")},
        {"public", STRINGS("1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0",
                           "126.255.255.255", "128.0.0.0", "169.253.255.255", "172.15.255.255",
                           "172.32.0.0", "192.169.0.0", "223.255.255.255", "2001:200::1", "2600::1",
                           "::ffff:11.0.0.0", "64:ff9b::b00:0")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        FOR_EACH (text, cases[i].addresses) {
            const char *kind = address_restriction(address_of(*text));
            if (strcmp(kind ? kind : "public", cases[i].kind) != 0)
                fail_msg("%s is not taken to be %s", *text, cases[i].kind);
        }
}

static void test_a_host_has_one_spelling(UNUSED void **state) {
    assert_string_equal(host_of("API.Example.COM.:80").name, "api.example.com");
    assert_string_equal(host_of("[::FFFF:7f00:1]").name, "127.0.0.1");
    assert_string_equal(host_of("[2001:DB8:0::1]:8").name, "2001:db8::1");
    assert_int_equal(host_of("a.example:65535").port, 65535);
}

static void test_ambiguous_hosts_are_refused(UNUSED void **state) {
    Host host;
    Strings texts =
        STRINGS("", ".", "a..b", "a.b..", ".a", "-a.b", "a b", "a@b", "a/b", "a\\b", "a%2eb", "a#b",
                "*.a", "a:", "a:0", "a:080", "a:+80", "a:65536", "a:1:2", "::1", "[::1", "[]",
                "[::1]x", "[a]", "[1.2.3.4]", "[fe80::1%lo]", "2130706433", "127.1", "0177.0.0.1",
                "0x7f000001", "1.2.3.4.", "a.0X1", "b\xc3\xbc.example", "a\n",
                "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.example");
    FOR_EACH (text, texts)
        if (host_parse(bytes_of(*text), 80, &host))
            fail_msg("\"%s\" was accepted", *text);
    assert_false(host_parse((Bytes){"a\0.b", 4}, 80, &host));
    assert_false(host_parse(bytes_of("a.example"), 0, &host));
}

static void test_rules_match_on_labels_and_ports(UNUSED void **state) {
    struct {
        const char *rule;
        Strings yes, no;
    } cases[] = {
        {"Example.org", STRINGS("example.org:80", "example.org.:443"),
         STRINGS("example.org:22", "a.example.org", "example.org.evil.test", "xexample.org")},
        {"*.example.org:8443", STRINGS("a.example.org:8443", "a.b.example.org:8443"),
         STRINGS("example.org:8443", "evilexample.org:8443", "a.example.org:443")},
        {"example.org:*", STRINGS("example.org:1"), STRINGS("example.com:1")},
        {"10.2.0.0/15:81", STRINGS("10.3.255.255:81", "[::ffff:10.2.0.0]:81"),
         STRINGS("10.4.0.0:81", "10.2.0.1:80", "example.org:81")},
        {"[fd00::]/8", STRINGS("[fdff::1]"), STRINGS("[fc00::1]", "253.0.0.0")},
        {"*", STRINGS("a.test", "1.2.3.4:80"), STRINGS("a.test:25")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        HostRule rule;
        assert_int_equal(host_rule_parse(cases[i].rule, &rule, NULL), 0);
        FOR_EACH (text, cases[i].yes) {
            Host host = host_of(*text);
            assert_true(host_rule_matches(&rule, &host));
        }
        FOR_EACH (text, cases[i].no) {
            Host host = host_of(*text);
            assert_false(host_rule_matches(&rule, &host));
        }
    }
}

static void test_a_bad_rule_says_how_to_write_it(UNUSED void **state) {
    HostRule rule;
    Error error;
    Strings texts = STRINGS("", "*a.org", "a.*.org", "*.", "*.*", "a.org/8", "10.0.0.0/33", "a:0");
    FOR_EACH (text, texts)
        assert_int_equal(host_rule_parse(*text, &rule, &error), -EINVAL);
    host_rule_parse("https://example.org/", &rule, &error);
    assert_contains(error.text, "without a scheme");
    host_rule_parse(".example.org", &rule, &error);
    assert_contains(error.text, "*.example.org");
}

static void test_cover_needs_every_host_and_port(UNUSED void **state) {
    Strings patterns = STRINGS("*.example.org", "api.test:443");
    assert_true(egress_hosts_cover(patterns, "*.eu.example.org:443"));
    assert_true(egress_hosts_cover(patterns, "*.example.org"));
    assert_false(egress_hosts_cover(patterns, "*.org"));
    assert_false(egress_hosts_cover(patterns, "api.test"));
    assert_false(egress_hosts_cover(patterns, "a.example.org:*"));
    assert_false(egress_hosts_cover(patterns, "*"));
}

static EgressPolicy policy;

static void set_policy(Strings run, Strings worker, Strings addresses) {
    memset(&policy, 0, sizeof policy);
    assert_int_equal(host_rules_parse(run, &policy.run, NULL), 0);
    assert_int_equal(host_rules_parse(worker, &policy.worker, NULL), 0);
    assert_int_equal(host_rules_parse(addresses, &policy.addresses, NULL), 0);
}

static bool allows(const char *text, const char *resolved) {
    Host host = host_of(text);
    return policy_check_host(&policy, &host, NULL) == 0 &&
           policy_check_address(&policy, &host, address_of(resolved), NULL) == 0;
}

static void test_job_and_worker_must_both_allow(UNUSED void **state) {
    set_policy(STRINGS("a.test", "b.test"), STRINGS("b.test", "c.test"), (Strings){0});
    assert_false(allows("a.test", "11.0.0.1"));
    assert_true(allows("b.test", "11.0.0.1"));
    assert_false(allows("c.test", "11.0.0.1"));
    set_policy(STRINGS("*"), (Strings){0}, (Strings){0});
    assert_false(allows("a.test", "11.0.0.1"));
    set_policy((Strings){0}, STRINGS("*"), (Strings){0});
    assert_false(allows("a.test", "11.0.0.1"));
}

static void test_only_the_operator_can_open_a_private_address(UNUSED void **state) {
    set_policy(STRINGS("*", "169.254.169.254"), STRINGS("*"), STRINGS("10.1.0.0/16:443"));
    assert_false(allows("169.254.169.254", "169.254.169.254"));
    assert_false(allows("a.test", "10.2.0.1"));
    assert_false(allows("a.test:80", "10.1.0.1"));
    assert_true(allows("a.test", "10.1.0.1"));
}

static void test_services_open_only_when_named_exactly(UNUSED void **state) {
    set_policy(STRINGS("*:*"), STRINGS("*:*"),
               STRINGS("10.0.0.0/8:*", "127.0.0.2:*", "10.0.0.7:9092"));
    policy.services = (Services){4,
                                 {{address_of("11.0.0.5"), 9092},
                                  {address_of("10.0.0.5"), 9092},
                                  {address_of("10.0.0.7"), 9092},
                                  {address_of("127.0.0.1"), 6379}}};
    assert_false(allows("a.test:9092", "11.0.0.5"));
    assert_false(allows("a.test:9093", "11.0.0.5"));
    assert_false(allows("a.test:9092", "10.0.0.5"));
    assert_false(allows("a.test:6379", "127.0.0.2"));
    assert_true(allows("a.test:8080", "127.0.0.2"));
    assert_true(allows("a.test:9092", "10.0.0.6"));
    assert_true(allows("a.test:9092", "10.0.0.7"));
}

static void test_an_install_reaches_a_private_index_and_nothing_else(UNUSED void **state) {
    set_policy(STRINGS("index.test", "*.files.test"), STRINGS("other.test"), (Strings){0});
    policy.is_install = true;
    assert_true(allows("index.test", "10.0.0.1"));
    assert_true(allows("a.files.test", "11.0.0.1"));
    assert_false(allows("a.files.test", "10.0.0.1"));
    assert_false(allows("other.test", "11.0.0.1"));
}

static void test_own_loopback_is_exempt_unless_named(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    Pairs env = {0};
    egress_add_environment(&arena, &env, 3128, STRINGS("*"));
    assert_string_equal(pairs_find(env, "https_proxy"), "http://127.0.0.1:3128");
    assert_string_equal(pairs_find(env, "no_proxy"), "localhost,127.0.0.1");
    egress_add_environment(&arena, &env, 3128, STRINGS("127.0.0.1:8000"));
    assert_string_equal(pairs_find(env, "no_proxy"), "localhost");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_public_addresses_are_unrestricted),
        cmocka_unit_test(test_a_host_has_one_spelling),
        cmocka_unit_test(test_ambiguous_hosts_are_refused),
        cmocka_unit_test(test_rules_match_on_labels_and_ports),
        cmocka_unit_test(test_a_bad_rule_says_how_to_write_it),
        cmocka_unit_test(test_cover_needs_every_host_and_port),
        cmocka_unit_test(test_job_and_worker_must_both_allow),
        cmocka_unit_test(test_only_the_operator_can_open_a_private_address),
        cmocka_unit_test(test_services_open_only_when_named_exactly),
        cmocka_unit_test(test_an_install_reaches_a_private_index_and_nothing_else),
        cmocka_unit_test(test_own_loopback_is_exempt_unless_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
