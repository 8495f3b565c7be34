/*
 * Records as earlier releases stored them must always read the same. Never change a fixture:
 * when a schema changes, add a folder.
 */
#include "tests/unit/unit.h"

#include <glob.h>

#include "common/avro/codec.h"
#include "common/avro/container.h"

static Error error;

static json_t *read_job(const Schema *writer, Bytes record) {
    AUTO(job_free) Job *job = NULL;
    assert_int_equal(job_decode(writer, record, &job, &error), 0);
    return json_pack("{soss}", "job", job_to_json(job), "job_sha256", job_sha256(job).hex);
}

static json_t *read_result(const Schema *writer, Bytes record) {
    AUTO(result_free) Result *result = NULL;
    assert_int_equal(result_decode(writer, record, &result, &error), 0);
    return result_to_json(result);
}

static json_t *read_audit(const Schema *writer, Bytes record) {
    AUTO(audit_free) Audit *audit = NULL;
    assert_int_equal(audit_decode(writer, record, &audit, &error), 0);
    return audit_to_json(audit);
}

/* A later release may add fields, and nothing else. */
static void assert_holds(const json_t *got, json_t *expected, const char *name) {
    const char *key;
    size_t index;
    json_t *part;
    if (json_is_object(expected)) {
        json_object_foreach (expected, key, part)
            assert_holds(json_object_get(got, key), part, key);
    } else if (json_is_array(expected)) {
        assert_int_equal(json_array_size(got), json_array_size(expected));
        json_array_foreach (expected, index, part)
            assert_holds(json_array_get(got, index), part, name);
    } else if (!json_equal(got, expected)) {
        fail_msg("%s reads differently", name);
    }
}

static void check_file(const char *path, json_t *(*read_record)(const Schema *, Bytes)) {
    AUTO(free) char *twin = xasprintf("%.*sjsonl", (int)(strlen(path) - strlen("avro")), path);
    FILE *records = fopen(path, "re"), *lines = fopen(twin, "re");
    assert_true(records && lines);
    AUTO(container_reader_free) ContainerReader *reader = NULL;
    assert_int_equal(container_reader_new(records, &reader, &error), 0);
    Bytes record;
    size_t count = 0;
    for (json_t *expected; (expected = json_loadf(lines, JSON_DISABLE_EOF_CHECK, NULL)); count++) {
        assert_int_equal(container_reader_next(reader, &record, &error), 1);
        json_auto_t *got = read_record(container_reader_schema(reader), record);
        assert_holds(got, expected, path);
        json_decref(expected);
    }
    assert_true(count > 0);
    assert_int_equal(container_reader_next(reader, &record, &error), 0);
    fclose(records);
    fclose(lines);
}

static void check_versions(const char *pattern, json_t *(*read_record)(const Schema *, Bytes)) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        check_file(found.gl_pathv[i], read_record);
    globfree(&found);
}

static void stored_records_read_the_same(UNUSED void **state) {
    check_versions(SOURCE_DIR "/tests/fixtures/v*/jobs.avro", read_job);
    check_versions(SOURCE_DIR "/tests/fixtures/v*/results.avro", read_result);
    check_versions(SOURCE_DIR "/tests/fixtures/v*/audits.avro", read_audit);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(stored_records_read_the_same)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
