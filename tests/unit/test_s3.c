/* The addresses that S3 and its keys are looked for at. Nothing here opens a connection. */
#include "common/store/blob/s3_keys.h"
#include "common/store/blob/store.h"
#include "tests/unit/unit.h"

static Arena arena;

static int start_clean(UNUSED void **state) {
    arena_clear(&arena);
    return clearenv();
}

static S3Place place_of(Settings settings) {
    S3Place place;
    assert_int_equal(s3_place_parse(&settings, &arena, &place, NULL), 0);
    return place;
}

static const char *object_url(Settings settings) {
    S3Place place = place_of(settings);
    return s3_place_url(&place, place.region, "x", &arena);
}

static const char *keys_url(void) {
    S3Place place = place_of((Settings){.blob_store = "s3://b"});
    S3Keyring *keyring = NULL;
    assert_int_equal(s3_keyring_new(&place, &keyring, NULL), 0);
    const char *url = arena_text(&arena, s3_keyring_url(keyring) ?: "none");
    s3_keyring_free(keyring);
    return url;
}

static void amazon_needs_no_endpoint(UNUSED void **state) {
    assert_string_equal(object_url((Settings){.blob_store = "s3://b"}),
                        "https://b.s3.us-east-1.amazonaws.com/x");
    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    assert_string_equal(object_url((Settings){.blob_store = "s3://a.b/p/q/"}),
                        "https://s3.eu-west-1.amazonaws.com/a.b/p/q/x");
    assert_string_equal(object_url((Settings){.blob_store = "s3://b/p", .s3_region = "cn-north-1"}),
                        "https://b.s3.cn-north-1.amazonaws.com.cn/p/x");
}

static void the_most_specific_endpoint_wins(UNUSED void **state) {
    Settings settings = {.blob_store = "s3://b"};
    setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1/", 1);
    assert_string_equal(object_url(settings), "http://127.0.0.1:1/b/x");
    setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2", 1);
    assert_string_equal(object_url(settings), "http://127.0.0.1:2/b/x");
    settings.s3_endpoint = "http://127.0.0.1:3";
    assert_string_equal(object_url(settings), "http://127.0.0.1:3/b/x");
}

static void sources_of_keys_have_an_order(UNUSED void **state) {
    assert_string_equal(keys_url(), "http://169.254.169.254");
    setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1", 1);
    assert_string_equal(keys_url(), "none");
    unsetenv("AWS_ENDPOINT_URL_S3");
    setenv("AWS_EC2_METADATA_DISABLED", "True", 1);
    assert_string_equal(keys_url(), "none");
    setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/a", 1);
    assert_string_equal(keys_url(), "http://169.254.170.2/v2/a");
    setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "/token", 1);
    setenv("AWS_ROLE_ARN", "role", 1);
    assert_string_equal(keys_url(), "https://sts.us-east-1.amazonaws.com");
    setenv("AWS_ACCESS_KEY_ID", "a", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "b", 1);
    assert_string_equal(keys_url(), "none");
}

static void assert_refused(Settings settings, const char *cause) {
    Error error;
    assert_int_equal(blob_store_open(&settings, &(BlobStore *){NULL}, &error), -EINVAL);
    assert_contains(error.text, cause);
}

static void the_check_names_each_mistake(UNUSED void **state) {
    AUTO(blob_store_free) BlobStore *store = NULL;
    assert_int_equal(blob_store_open(&(Settings){.blob_store = "s3://b"}, &store, NULL), 0);
    assert_refused((Settings){.blob_store = "gs://b"}, "a folder or s3://");
    assert_refused((Settings){.blob_store = "s3:///p"}, "s3://BUCKET/PREFIX");
    assert_refused((Settings){.blob_store = "s3://b/p q"}, "s3://BUCKET/PREFIX");
    assert_refused((Settings){.blob_store = "s3://b", .s3_endpoint = "host:1"}, "http://");
    assert_refused((Settings){.blob_store = "s3://b", .s3_region = "a.example/"}, "s3-region");
    setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "/token", 1);
    assert_refused((Settings){.blob_store = "s3://b"}, "AWS_ROLE_ARN");
    setenv("AWS_ACCESS_KEY_ID", "a", 1);
    assert_refused((Settings){.blob_store = "s3://b"}, "both");
}

static void keys_are_read_from_xml_and_json(UNUSED void **state) {
    S3Keys keys;
    assert_true(s3_keys_parse("<a><SessionToken>\n t= </SessionToken><AccessKeyId>i</AccessKeyId>"
                              "<SecretAccessKey>s</SecretAccessKey>"
                              "<Expiration>1970-01-01T00:00:01.500Z</Expiration></a>",
                              &arena, &keys));
    assert_string_equal(keys.token, "t=");
    assert_int_equal(keys.expires_ms, 1500);
    assert_false(s3_keys_parse("{\"AccessKeyId\":\"i\",\"SecretAccessKey\":\"s\",\"Token\":"
                               "\"t\\r\\nHost: x\",\"Expiration\":\"1970-01-01T00:00:01Z\"}",
                               &arena, &keys));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(amazon_needs_no_endpoint, start_clean),
        cmocka_unit_test_setup(the_most_specific_endpoint_wins, start_clean),
        cmocka_unit_test_setup(sources_of_keys_have_an_order, start_clean),
        cmocka_unit_test_setup(the_check_names_each_mistake, start_clean),
        cmocka_unit_test_setup(keys_are_read_from_xml_and_json, start_clean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
