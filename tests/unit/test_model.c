#include "tests/unit/unit.h"

#include "common/avro/codec.h"
#include "common/base/text.h"

static Error error;

/* Tests write JSON with single quotes. */
static json_t *json_of(const char *text) {
    AUTO(free) char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    json_t *json = json_loads(copy, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    assert_non_null(json);
    return json;
}

static Job *job_of(const char *text) {
    json_auto_t *json = json_of(text);
    AUTO(job_free) Job *job = NULL;
    return job_from_json(json, &job, &error) < 0 || job_validate(job, &error) < 0 ? NULL
                                                                                  : TAKE(job);
}

static const char full_job[] =
    "{'id':'a','batch':'b','session':'s','labels':{'k':'v'},'language':'c','code':'x\\u0000y',"
    "'args':['1',''],'files':{'a':'','d/b':{'base64':'/wA=','executable':true},"
    "'c':{'text':'t','writable':true},'e':{'blob':'sha256:"
    "0000000000000000000000000000000000000000000000000000000000000000'}},'stdin':'in',"
    "'env':{'A':'b'},'secrets':['S'],'image':'i','runtime':'gvisor','untrusted':true,"
    "'limits':{'timeout':'2s','cpu_time':'500ms','cpus':0.5,'memory':1024,'processes':3,"
    "'scratch':4,'output':5},'build_limits':{'memory':9},'total_timeout':'1m',"
    "'scratch_exec':true,'allow_hosts':['h'],'lockfile':{'kind':'pip','text':'a==1'},"
    "'collect':['*'],'cases':[{},{'stdin':'1','args':['2'],'expected_stdout':''}],"
    "'compare':{'float':1e-6,'exact_integers':false},"
    "'stop_on_failure':true,'end_marker':'END','snapshot':{'save':true},"
    "'lane':'interactive','max_attempts':2,'deadline':'2030-01-31T12:00:00.000Z','warm':true,"
    "'replay_of':'r'}";

static void every_field_survives_json_copying_and_avro(UNUSED void **state) {
    AUTO(job_free) Job *job = job_of(full_job);
    assert_non_null(job);
    AUTO(job_free) Job *copy = job_copy(job);
    AUTO(buffer_clear) Buffer bytes = {0};
    job_encode(copy, &bytes);
    AUTO(job_free) Job *decoded = NULL;
    assert_int_equal(job_decode(schema_of_job(), buffer_bytes(&bytes), &decoded, &error), 0);
    json_auto_t *expected = json_of(full_job), *got = job_to_json(decoded);
    assert_true(json_equal(got, expected));
    assert_string_equal(job_sha256(decoded).hex, job_sha256(job).hex);
}

static void loose_forms_are_forgiven(UNUSED void **state) {
    AUTO(job_free)
    Job *job = job_of("{'id':7,'argv':['seq',3],'code':null,'labels':{'t':0.7,'x':null,'y':true},"
                      "'collect':'*.png','lane':'Interactive','limits':{'timeout':1.5,"
                      "'processes':'16','memory':null},'cases':[{'expected_stdout':42}]}");
    assert_non_null(job);
    json_auto_t *got = job_to_json(job);
    json_auto_t *expected =
        json_of("{'id':'7','argv':['seq','3'],'labels':{'t':'0.7','y':'true'},'collect':['*.png'],"
                "'lane':'interactive','limits':{'timeout':'1500ms','processes':16},"
                "'cases':[{'expected_stdout':'42'}]}");
    assert_true(json_equal(got, expected));
}

static void mistakes_name_the_field_and_the_cause(UNUSED void **state) {
    static const Pair cases[] = {
        {"[]", "job: expected an object, not a list"},
        {"{}", "code: is missing"},
        {"{'code':''}", "language: is missing"},
        {"{'argv':['a'],'code':''}", "not both"},
        {"{'argv':'ls -l'}", "argv: expected a list, not text"},
        {"{'argv':['a\\u0000b']}", "argv[0]: cannot hold a NUL"},
        {"{'langauge':'c'}", "langauge: unknown field; did you mean \"language\"?"},
        {"{'timeout':1}", "did you mean \"limits.timeout\"?"},
        {"{'limits':{'memory_bytes':1}}", "limits.memory_bytes: unknown field; did you mean"},
        {"{'limits':{'memory':'lots'}}", "limits.memory: \"lots\" is not a size"},
        {"{'argv':['a'],'limits':{'timeout':0}}", "limits.timeout: must be more than 0"},
        {"{'argv':['a'],'build_limits':{'cpus':-1}}", "build_limits.cpus: must be more than 0"},
        {"{'cases':[{},{'stdin':{'base64':'!'}}]}", "cases[1].stdin.base64: this is not base64"},
        {"{'stdin':{'text':'','blob':''}}", "only one of"},
        {"{'stdin':{'writable':true}}", "stdin.writable: unknown field"},
        {"{'runtime':'kvm'}", "not one of native, gvisor"},
        {"{'argv':['a'],'compare':'float'}", "tolerance"},
        {"{'argv':['a'],'files':{'/etc/x':''}}", "is absolute"},
        {"{'argv':['a'],'files':{'a/../b':''}}", "contains \"..\""},
        {"{'argv':['a'],'files':{'a//b':''}}", "empty"},
        {"{'argv':['a'],'files':{'a':'','a.b':'','a/b':''}}", "\"a\" and \"a/b\" collide"},
        {"{'argv':['a'],'files':{'a':{'blob':'../x'}}}", "is not a digest"},
        {"{'argv':['a'],'env':{'A=B':''}}", "contains '='"},
        {"{'argv':['a'],'secrets':['A=b']}", "names only"},
        {"{'argv':['a'],'cases':[]}", "cases: is empty"},
        {"{'argv':['a'],'cases':[null]}", "cases[0]: expected an object, not null"},
        {"{'compare':{'float':1,'exact_integers':0}}", "compare.exact_integers: expected true"},
        {"{'argv':['a'],'id':''}", "id: is empty"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(job_of(cases[i].name));
        assert_contains(error.text, cases[i].value);
    }
}

static void the_hash_is_of_content_alone(UNUSED void **state) {
    AUTO(job_free)
    Job *job = job_of("{'id':'a','batch':'b','labels':{'k':'v'},'lane':'interactive','warm':true,"
                      "'deadline':'2030-01-31T12:00:00Z','env':{'B':'','A':'1'},'argv':['ls']}");
    assert_string_equal(job_sha256(job).hex,
                        sha256_of(bytes_of("d4:argvl2:lse3:envd1:A1:11:B0:e4:warmi1ee")).hex);
}

static void output_that_is_not_text_is_also_given_exactly(UNUSED void **state) {
    AUTO(result_free) Result *result = result_new(NULL);
    result->run.out.kept = (Bytes){"a\xff\0b", 4};
    json_auto_t *json = result_to_json(result);
    assert_string_equal(json_string_value(json_object_get(json, "stdout_base64")), "Yf8AYg==");
    assert_int_equal(json_string_length(json_object_get(json, "stdout")), 6);
    assert_null(json_object_get(json, "stderr_base64"));
    assert_true(json_is_null(json_object_get(json, "exit_code")));
    assert_string_equal(json_string_value(json_object_get(json, "status")), "error");
}

static Bytes filled(Arena *arena, size_t size) {
    char *data = arena_alloc(arena, size, 1);
    memset(data, 'x', size);
    data[0] = 'H';
    data[size - 1] = 'T';
    return (Bytes){data, size};
}

static size_t encoded_size(const Result *result) {
    AUTO(buffer_clear) Buffer bytes = {0};
    result_encode(result, &bytes);
    return bytes.size;
}

static void a_large_result_loses_the_middle_of_its_longest_stream(UNUSED void **state) {
    AUTO(result_free) Result *result = result_new(NULL);
    result->run.out.kept = filled(&result->arena, 7 * MIB);
    result_fit(result);
    assert_false(result->cut_to_fit);

    result->run.err.kept = filled(&result->arena, 2 * MIB);
    result_fit(result);
    assert_in_range(encoded_size(result), RESULT_MAX_BYTES - 8 * KIB, RESULT_MAX_BYTES);
    Stream out = result->run.out;
    assert_true(result->cut_to_fit && out.truncated && !result->run.err.truncated);
    assert_true(out.kept.data[0] == 'H' && out.kept.data[out.kept.size - 1] == 'T');
    assert_contains(result->run.message, "8 MiB");
}

static void fitting_drops_no_file_and_no_connection(UNUSED void **state) {
    AUTO(result_free) Result *result = result_new(NULL);
    result->run.out.kept = filled(&result->arena, 9 * MIB);
    for (int i = 0; i < 2; i++)
        *LIST_ADD(&result->arena, &result->files) =
            (ResultFile){"file", .data = filled(&result->arena, 5 * MIB)};
    const char *host = filled(&result->arena, 250).data;
    for (int i = 0; i < 20000; i++)
        LIST_ADD(&result->arena, &result->connections)->host = host;
    result_fit(result);
    assert_true(result->cut_to_fit && result->run.out.kept.size > 7 * MIB);
    assert_int_equal(result->files.count, 2);
    assert_int_equal(result->connections.count, 20000);
}

static void the_most_cases_fit_and_decode(UNUSED void **state) {
    Job *job = job_of("{'argv':['a']}");
    Result *result = result_new(job);
    for (int i = 0; i < JOB_MAX_CASES; i++) {
        Strings *args = &LIST_ADD(&job->arena, &job->cases)->args;
        for (int k = 0; k < JOB_MAX_CASE_ARGUMENTS / JOB_MAX_CASES; k++)
            *LIST_ADD(&job->arena, args) = "";
        LIST_ADD(&result->arena, &result->cases)->out.kept = filled(&result->arena, 2000);
    }
    AUTO(audit_free) Audit *audit = audit_new(job, result);
    assert_true(result_output_bytes(result) <= RESULT_MAX_BYTES);
    AUTO(buffer_clear) Buffer bytes = {0};
    audit_encode(audit, &bytes);
    AUTO(audit_free) Audit *decoded = NULL;
    assert_int_equal(audit_decode(schema_of_audit(), buffer_bytes(&bytes), &decoded, &error), 0);
    assert_int_equal(decoded->result->cases.count, JOB_MAX_CASES);
    assert_string_equal(decoded->input_sha256, audit->input_sha256);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_survives_json_copying_and_avro),
        cmocka_unit_test(loose_forms_are_forgiven),
        cmocka_unit_test(mistakes_name_the_field_and_the_cause),
        cmocka_unit_test(the_hash_is_of_content_alone),
        cmocka_unit_test(output_that_is_not_text_is_also_given_exactly),
        cmocka_unit_test(a_large_result_loses_the_middle_of_its_longest_stream),
        cmocka_unit_test(fitting_drops_no_file_and_no_connection),
        cmocka_unit_test(the_most_cases_fit_and_decode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
