/* What needs no broker: configuration, topic names and framing. */
#include "common/kafka/frame.h"
#include "common/kafka/wire.h"
#include "tests/unit/unit.h"

static int configure(rd_kafka_type_t type, Pair property, rd_kafka_conf_t **config, Error *error) {
    AUTO(settings_free) Settings *settings = settings_new();
    *LIST_ADD(&settings->arena, &settings->kafka) = property;
    return kafka_config_new(settings, type, NULL, NULL, config, error);
}

static void assert_property(const rd_kafka_conf_t *config, const char *name, const char *expected) {
    char value[64];
    assert_int_equal(rd_kafka_conf_get(config, name, value, &(size_t){sizeof value}), 0);
    assert_string_equal(value, expected);
}

static void the_user_overrides_a_default(UNUSED void **state) {
    rd_kafka_conf_t *config = NULL;
    assert_int_equal(configure(RD_KAFKA_PRODUCER, (Pair){"linger.ms", "7"}, &config, NULL), 0);
    assert_property(config, "linger.ms", "7");
    assert_property(config, "partitioner", "murmur2_random");
    assert_property(config, "socket.nagle.disable", "true");
    rd_kafka_conf_destroy(config);
}

static void bad_properties_are_explained(UNUSED void **state) {
    static const struct {
        Pair property;
        const char *words;
    } cases[] = {
        {{"isolation.level", "read_uncommitted"}, "needs isolation.level=read_committed"},
        {{"auto.offset.reset", "latest"}, "needs auto.offset.reset=earliest"},
        {{"transactional.id", "mine"}, "chooses transactional.id"},
        {{"sasl.pasword", "hunter2"}, "did you mean sasl.password?"},
        {{"a.property.of.the.future", "hunter2"}, "too old"},
        {{"security.protocol", "pigeon"}, "refuses security.protocol"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rd_kafka_conf_t *config = NULL;
        Error error;
        assert_int_equal(configure(RD_KAFKA_CONSUMER, cases[i].property, &config, &error), -EINVAL);
        assert_contains(error.text, cases[i].words);
        assert_null(strstr(error.text, "hunter2"));
    }
}

static void topic_names(UNUSED void **state) {
    Topics topics;
    assert_int_equal(topics_init(&topics, &(Settings){.topic_prefix = "eval"}, NULL), 0);
    assert_string_equal(topics.interactive, "eval.jobs.interactive");
    assert_string_equal(topics.audit, "eval.results");
    assert_int_equal(topics_init(&topics, &(Settings){.topic_prefix = "a b"}, NULL), -EINVAL);
    assert_int_equal(topics_init(&topics, &(Settings){.topic_prefix = ""}, NULL), -EINVAL);
    Settings loop = {.topic_prefix = "eval", .audit_topic = "eval.jobs"};
    assert_int_equal(topics_init(&topics, &loop, NULL), -EINVAL);
}

static void frames(UNUSED void **state) {
    AUTO(buffer_clear) Buffer out = {0};
    frame_append(&out, (SchemaName){FRAMING_SINGLE_OBJECT, 0x0102030405060708});
    frame_append(&out, (SchemaName){FRAMING_CONFLUENT, 0x0A0B});
    assert_true(bytes_equal(buffer_bytes(&out), (Bytes){"\xC3\1\10\7\6\5\4\3\2\1\0\0\0\n\v", 15}));

    Frame outer = frame_parse(buffer_bytes(&out));
    assert_int_equal(outer.schema.framing, FRAMING_SINGLE_OBJECT);
    assert_string_equal(fingerprint_key(outer.schema.id).hex, "0807060504030201");
    Frame inner = frame_parse(outer.body);
    assert_int_equal(inner.schema.framing, FRAMING_CONFLUENT);
    assert_int_equal(inner.schema.id, 0x0A0B);
    assert_int_equal(inner.body.size, 0);
    assert_int_equal(frame_parse((Bytes){out.data, 9}).schema.framing, FRAMING_BARE);
}

static void a_job_becomes_a_record_and_comes_back(UNUSED void **state) {
    AUTO(settings_free) Settings *settings = settings_new();
    AUTO(wire_free) Wire *wire = NULL;
    assert_int_equal(wire_new(settings, &wire, NULL), 0);
    Job job = {.id = "7", .batch = "b", .code = bytes_of("pass"), .lane = LANE_INTERACTIVE};
    AUTO(arena_clear) Arena arena = {0};
    Record record;
    assert_int_equal(wire_encode_job(wire, &job, &arena, &record, NULL), 0);
    assert_string_equal(record.topic, "mayfly.jobs.interactive");
    assert_string_equal(record.batch, "b");
    assert_true(bytes_equal(record.key, bytes_of("7")));

    AUTO(job_free) Job *decoded = NULL;
    assert_int_equal(wire_decode_job(wire, record.value, WIRE_WAIT, &decoded, NULL), 0);
    assert_true(bytes_equal(decoded->code, job.code));

    job.code = (Bytes){arena_alloc(&arena, JOB_MAX_BYTES, 1), JOB_MAX_BYTES};
    assert_int_equal(wire_encode_job(wire, &job, &arena, &record, NULL), -EMSGSIZE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_user_overrides_a_default),
        cmocka_unit_test(bad_properties_are_explained),
        cmocka_unit_test(topic_names),
        cmocka_unit_test(frames),
        cmocka_unit_test(a_job_becomes_a_record_and_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
