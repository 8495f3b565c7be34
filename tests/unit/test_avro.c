#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "common/avro/codec.h"
#include "common/avro/container.h"
#include "common/avro/type.h"
#include "common/model/shape.h"

#define BYTES(literal) ((Bytes){literal, sizeof(literal) - 1})

static Error error;

/* Tests write JSON with single quotes. NULL if it is refused. */
static Schema *schema_of(const char *text) {
    AUTO(free) char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    Schema *schema = NULL;
    (void)schema_parse(bytes_of(copy), &schema, &error);
    return schema;
}

static Schema *record_of(const char *fields) {
    AUTO(free) char *text = xasprintf("{'type':'record','name':'R','fields':[%s]}", fields);
    return schema_of(text);
}

static int decode_job(const char *fields, Bytes bytes, Job **job) {
    AUTO(schema_free) Schema *writer = record_of(fields);
    assert_non_null(writer);
    return job_decode(writer, bytes, job, &error);
}

static void assert_agree(const Type *type, const Shape *shape) {
    if (shape->kind == KIND_CONTENT)
        return;
    type = type->kind == AVRO_UNION ? &type->parts.items[1] : type;
    shape = shape->kind == KIND_POINTER ? shape->inner : shape;
    if (shape->kind == KIND_ARRAY || shape->kind == KIND_MAP)
        assert_agree(type->parts.items, shape->inner);
    for (size_t i = 0; i < type->symbols.count; i++)
        assert_int_equal(shape_symbol(shape, type->symbols.items[i]), i);
    if (shape->kind == KIND_ENUM)
        assert_null(shape->symbols[type->symbols.count]);
    if (shape->kind != KIND_RECORD)
        return;
    for (size_t i = 0; i < type->parts.count; i++) {
        assert_string_equal(type->parts.items[i].field_name, shape->fields[i].name);
        assert_agree(&type->parts.items[i], shape->fields[i].shape);
    }
    assert_null(shape->fields[type->parts.count].name);
}

static void the_tables_agree_with_the_schemas(UNUSED void **state) {
    assert_agree(&schema_of_job()->root, &job_shape);
    assert_agree(&schema_of_result()->root, &result_shape);
    assert_agree(&schema_of_audit()->root, &audit_shape);
}

static void fingerprints_follow_the_specification(UNUSED void **state) {
    AUTO(schema_free) Schema *plain = schema_of("{'type':'int'}");
    assert_true(schema_fingerprint(plain) == UINT64_C(8247732601305521295));
}

static void unbounded_schemas_are_refused(UNUSED void **state) {
    assert_null(record_of("{'name':'next','type':['null','R']}"));
    assert_contains(error.text, "contains itself");

    AUTO(buffer_clear) Buffer doubling = {0};
    buffer_printf(&doubling, "{'name':'f','type':{'type':'record','name':'T0','fields':[]}}");
    for (int i = 1; i < 20; i++)
        buffer_printf(&doubling,
                      ",{'name':'f%d','type':{'type':'record','name':'T%d','fields':["
                      "{'name':'a','type':'T%d'},{'name':'b','type':'T%d'}]}}",
                      i, i, i - 1, i - 1);
    assert_null(record_of(doubling.data));
    assert_contains(error.text, "types");
}

static void malformed_bytes_never_reach_the_library(UNUSED void **state) {
    const struct {
        const char *type;
        Bytes bytes;
        const char *cause;
    } cases[] = {
        {"'bytes'", BYTES("\xfe\xff\xff\xff\x07"), "past the end"},
        {"'bytes'", BYTES("\x01"), "out of range"},
        {"'string'", BYTES("\x02\xff"), "not UTF-8"},
        {"'long'", BYTES("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f"), "too long"},
        {"'long'", BYTES("\x00\x00"), "1 bytes follow"},
        {"'long'", BYTES(""), "cut short"},
        {"'boolean'", BYTES("\x02"), "not 0 or 1"},
        {"['null','long']", BYTES("\x04"), "out of range"},
        {"{'type':'enum','name':'E','symbols':['a']}", BYTES("\x02"), "out of range"},
        {"{'type':'array','items':'null'}", BYTES("\x80\x80\x20\x00"), "too many values"},
        {"{'type':'map','values':'null'}", BYTES("\x02\x02\x00\x00"), "NUL"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(free) char *field = xasprintf("{'name':'x','type':%s}", cases[i].type);
        Job *job = NULL;
        assert_int_equal(decode_job(field, cases[i].bytes, &job), -EBADMSG);
        assert_null(job);
        assert_contains(error.text, cases[i].cause);
    }
}

static void fields_and_symbols_match_by_name(UNUSED void **state) {
    AUTO(job_free) Job *job = NULL;
    assert_int_equal(
        decode_job("{'name':'lane','type':{'type':'enum','name':'L','symbols':['interactive']}},"
                   "{'name':'max_attempts','type':'int'},{'name':'id','type':'string'},"
                   "{'name':'gpus','type':'long','default':1},"
                   "{'name':'mounts','type':{'type':'array','items':'long'},'default':[]}",
                   BYTES("\x00\x04\x02q\x02\x00"), &job),
        0);
    assert_int_equal(job->lane, LANE_INTERACTIVE);
    assert_int_equal(job->max_attempts.value, 2);
    assert_string_equal(job->id, "q");
    assert_false(job->limits.timeout_ms.set);
}

static void a_job_that_we_cannot_honour_keeps_its_name(UNUSED void **state) {
    static const Pair cases[] = {
        {"{'name':'gpus','type':'long','default':0}", "gpus: this worker does not know"},
        {"{'name':'gpus','type':'long'}", "gpus: this worker does not know"},
        {"{'name':'runtime','type':{'type':'enum','name':'E','symbols':['native','kvm']}}",
         "runtime: this worker does not know \"kvm\""},
        {"{'name':'untrusted','type':'long'}", "untrusted: has the wrong type"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(free) char *fields = xasprintf("%s,{'name':'id','type':'string'}", cases[i].name);
        AUTO(job_free) Job *job = NULL;
        assert_int_equal(decode_job(fields, BYTES("\x02\x02q"), &job), -EINVAL);
        assert_contains(error.text, cases[i].value);
        assert_string_equal(job->id, "q");
    }
}

static void a_result_from_a_later_release_is_read(UNUSED void **state) {
    AUTO(schema_free)
    Schema *writer =
        record_of("{'name':'joules','type':'long'},{'name':'wall_ms','type':'long'},"
                  "{'name':'status','type':{'type':'enum','name':'S','symbols':['ok','new']}}");
    AUTO(result_free) Result *result = NULL;
    assert_int_equal(result_decode(writer, BYTES("\x02\x04\x02"), &result, &error), 0);
    assert_int_equal(result->run.wall_ms, 2);
    assert_int_equal(result->run.status, STATUS_ERROR);
}

static void append_job(int fd, const char *id) {
    ContainerWriter writer;
    AUTO(buffer_clear) Buffer bytes = {0};
    job_encode(&(Job){.id = id}, &bytes);
    assert_int_equal(container_resume(&writer, fd, schema_of_job(), &error), 0);
    assert_int_equal(container_write(&writer, buffer_bytes(&bytes), 1, &error), 0);
}

/* Appends the ids to `ids`, and returns how the reading ended. */
static int read_ids(int fd, Buffer *ids) {
    lseek(fd, 0, SEEK_SET);
    FILE *file = fdopen(dup(fd), "r");
    AUTO(container_reader_free) ContainerReader *reader = NULL;
    assert_int_equal(container_reader_new(file, &reader, &error), 0);
    Bytes record;
    int code;
    while ((code = container_reader_next(reader, &record, &error)) > 0) {
        AUTO(job_free) Job *job = NULL;
        assert_int_equal(job_decode(container_reader_schema(reader), record, &job, &error), 0);
        buffer_printf(ids, "%s", job->id);
    }
    fclose(file);
    return code;
}

static void a_container_outlives_a_crash(UNUSED void **state) {
    AUTO(close) int fd = memfd_create("container", MFD_CLOEXEC);
    AUTO(buffer_clear) Buffer ids = {0};
    fcntl(fd, F_SETFL, O_APPEND);
    append_job(fd, "a");
    append_job(fd, "b");
    assert_int_equal(ftruncate(fd, lseek(fd, 0, SEEK_END) - 20), 0);
    assert_int_equal(read_ids(fd, &ids), -ENODATA);
    append_job(fd, "c");
    assert_int_equal(read_ids(fd, &ids), 0);
    assert_string_equal(ids.data, "aac");
    assert_int_equal(container_resume(&(ContainerWriter){0}, fd, schema_of_audit(), &error),
                     -EPROTO);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tables_agree_with_the_schemas),
        cmocka_unit_test(fingerprints_follow_the_specification),
        cmocka_unit_test(unbounded_schemas_are_refused),
        cmocka_unit_test(malformed_bytes_never_reach_the_library),
        cmocka_unit_test(fields_and_symbols_match_by_name),
        cmocka_unit_test(a_job_that_we_cannot_honour_keeps_its_name),
        cmocka_unit_test(a_result_from_a_later_release_is_read),
        cmocka_unit_test(a_container_outlives_a_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
