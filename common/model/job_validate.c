/* What makes a job invalid on any worker. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"
#include "common/model/job.h"
#include "common/model/shape.h"

#define invalid(...) error_set(error, -EINVAL, __VA_ARGS__)

enum {
    PATH_MAX_DEPTH = 64,
    PATH_MAX_PART_BYTES = 255,
    MARKER_MAX_BYTES = 1024,
    VARIABLE_MAX_BYTES = JOB_MAX_ARGUMENT_BYTES - JOB_MAX_NAME_BYTES - 1,
};

static int check_text(const char *field, const char *text, size_t max_bytes, Error *error) {
    if (text && strlen(text) > max_bytes)
        return invalid("%s: is longer than %zu bytes", field, max_bytes);
    return utf8_is_valid(bytes_of(text)) ? 0 : invalid("%s: is not UTF-8", field);
}

static int check_name(const char *field, const char *name, size_t max_bytes, Error *error) {
    return name && !*name ? invalid("%s: is empty", field)
                          : check_text(field, name, max_bytes, error);
}

static int check_count(const char *field, size_t count, size_t most, Error *error) {
    return count > most ? invalid("%s: has %zu entries; the most is %zu", field, count, most) : 0;
}

static int check_arguments(const char *field, Strings list, Error *error) {
    int code = check_count(field, list.count, JOB_MAX_LIST_ITEMS, error);
    for (size_t i = 0; code == 0 && i < list.count; i++)
        code = check_text(field, list.items[i], JOB_MAX_ARGUMENT_BYTES, error);
    return code;
}

static int check_name_list(const char *field, Strings list, Error *error) {
    int code = check_count(field, list.count, JOB_MAX_LIST_ITEMS, error);
    for (size_t i = 0; code == 0 && i < list.count; i++)
        code = check_name(field, list.items[i], JOB_MAX_PATH_BYTES, error);
    return code;
}

static int check_pairs(const char *field, Pairs pairs, size_t most, size_t max_value_bytes,
                       Error *error) {
    int code = check_count(field, pairs.count, most, error);
    for (size_t i = 0; code == 0 && i < pairs.count; i++) {
        code = check_name(field, pairs.items[i].name, JOB_MAX_NAME_BYTES, error);
        if (code == 0)
            code = check_text(field, pairs.items[i].value, max_value_bytes, error);
    }
    return code;
}

static int check_digest(const char *field, const char *digest, Error *error) {
    if (digest && !digest_hex(digest))
        return invalid("%s: \"%.80s\" is not a digest; write sha256: and 64 hex digits", field,
                       digest);
    return 0;
}

static int check_names(const Job *job, Error *error) {
    const Pair names[] = {{"id", job->id},
                          {"batch", job->batch},
                          {"session", job->session},
                          {"language", job->language},
                          {"image", job->image},
                          {"tenant", job->tenant},
                          {"entry_point", job->entry_point}};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (check_name(names[i].name, names[i].value, JOB_MAX_NAME_BYTES, error) < 0)
            return -EINVAL;
    if (check_name("replay_of", job->replay_of, JOB_MAX_PATH_BYTES, error) < 0)
        return -EINVAL;
    return check_pairs("labels", job->labels, JOB_MAX_LABELS, JOB_MAX_LABEL_BYTES, error);
}

static int check_episode(const Job *job, Error *error) {
    static const char *for_programs[] = {
        "language", "code",       "args",  "argv",    "build_args", "stdin",       "collect",
        "cases",    "end_marker", "junit", "checker", "warm",       "entry_point", "total_timeout"};
    for (const Field *field = job_shape.fields; field->name; field++)
        if (strings_contain((Strings){for_programs, COUNT_OF(for_programs)},
                            field_json_name(field)) &&
            !shape_is_default(field->shape, (const char *)job + field->offset))
            return invalid("%s: cannot go with episode, which runs nothing until it is called",
                           field_json_name(field));
    if (job->snapshot.save)
        return invalid("snapshot.save: cannot go with episode, which has a call to save its files");
    if (long_or(job->max_attempts, 1) > 1)
        return invalid("max_attempts: an episode has one, since its calls must not run twice");
    if (long_or(job->episode->idle_timeout_ms, 1) <= 0 ||
        long_or(job->episode->lifetime_ms, 1) <= 0)
        return invalid("episode: idle_timeout and lifetime must be more than 0");
    return 0;
}

static int check_program(const Job *job, Error *error) {
    if (job->episode)
        return check_episode(job, error);
    if (job->argv.count && (job->code.data || job->language))
        return invalid("argv: give either argv, or language and code, not both");
    if (job->argv.count && !*job->argv.items[0])
        return invalid("argv: the command is empty");
    if (!job->argv.count && !job->code.data)
        return invalid("code: is missing; give language and code, or argv");
    if (!job->argv.count && !job->language)
        return invalid("language: is missing; name the language of the code, such as \"python\"");
    if (!utf8_is_valid(job->code))
        return invalid("code: is not UTF-8");
    if (check_arguments("argv", job->argv, error) < 0 ||
        check_arguments("args", job->args, error) < 0 ||
        check_arguments("build_args", job->build_args, error) < 0)
        return -EINVAL;
    return check_digest("stdin", job->input.blob, error);
}

static bool is_identifier(const char *name) {
    for (const char *c = name; c && *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_')
            return false;
    return name && !isdigit((unsigned char)*name);
}

static int check_environment(const Job *job, Error *error) {
    if (check_pairs("env", job->env, JOB_MAX_LIST_ITEMS, VARIABLE_MAX_BYTES, error) < 0 ||
        check_name_list("secrets", job->secrets, error) < 0)
        return -EINVAL;
    FOR_EACH (variable, job->env)
        if (strchr(variable->name, '='))
            return invalid("env: the name \"%s\" contains '='", variable->name);
    FOR_EACH (secret, job->secrets) {
        /* Not echoed: someone who wrote NAME=value here should not have it logged as well. */
        if (!is_identifier(*secret))
            return invalid("secrets: give names only, of letters, digits and '_'");
        if (pairs_find(job->env, *secret))
            return invalid("secrets: %s is in env too", *secret);
    }
    return 0;
}

static const char *path_fault(const char *path) {
    if (*path == '/')
        return "is absolute; give a relative path";
    for (size_t depth = 1;; depth++) {
        size_t size = strcspn(path, "/");
        if (size == 2 && path[0] == '.' && path[1] == '.')
            return "contains \"..\"";
        if (size == 0 || (size == 1 && *path == '.'))
            return "has an empty or \".\" part";
        if (size > PATH_MAX_PART_BYTES || depth > PATH_MAX_DEPTH)
            return "is too long or too deep";
        if (!path[size])
            return NULL;
        path += size + 1;
    }
}

/* With '/' before every other byte, what is inside a folder comes right after the folder's name. */
static int path_compare(const void *left, const void *right) {
    const unsigned char *a = *(const unsigned char *const *)left;
    const unsigned char *b = *(const unsigned char *const *)right;
    for (; *a && *a == *b; a++, b++)
        ;
    return (*a == '/' ? 1 : *a ? *a + 1 : 0) - (*b == '/' ? 1 : *b ? *b + 1 : 0);
}

static int check_file_set(JobFiles files, Error *error) {
    if (check_count("files", files.count, JOB_MAX_FILES, error) < 0)
        return -EINVAL;
    AUTO(free) const char **paths = xcalloc(files.count, sizeof *paths);
    for (size_t i = 0; i < files.count; i++) {
        const JobFile *file = &files.items[i];
        if (check_text("files", file->path, JOB_MAX_PATH_BYTES, error) < 0 ||
            check_digest("files", file->content.blob, error) < 0)
            return -EINVAL;
        if (path_fault(file->path))
            return invalid("files: \"%.200s\" %s", file->path, path_fault(file->path));
        paths[i] = file->path;
    }
    qsort(paths, files.count, sizeof *paths, path_compare);
    for (size_t i = 1; i < files.count; i++) {
        size_t size = strlen(paths[i - 1]);
        if (text_starts_with(paths[i], paths[i - 1]) && (!paths[i][size] || paths[i][size] == '/'))
            return invalid("files: \"%.200s\" and \"%.200s\" collide", paths[i - 1], paths[i]);
    }
    return 0;
}

static int check_files(const Job *job, Error *error) {
    return check_file_set(job->files, error);
}

static int check_limit_set(const char *name, const Limits *limits, Error *error) {
    for (const Field *field = limits_shape.fields; field->name; field++) {
        const void *value = (const char *)limits + field->offset;
        if (shape_is_default(field->shape, value))
            continue;
        double amount = field->shape->kind == KIND_MAYBE_DOUBLE
                            ? ((const MaybeDouble *)value)->value
                            : (double)((const MaybeLong *)value)->value;
        if (!isfinite(amount) || amount <= 0)
            return invalid("%s.%s: must be more than 0", name, field_json_name(field));
    }
    return 0;
}

static int check_limits(const Job *job, Error *error) {
    if (long_or(job->total_timeout_ms, 1) <= 0)
        return invalid("total_timeout: must be more than 0");
    int64_t attempts = long_or(job->max_attempts, 1);
    if (attempts < 1 || attempts > JOB_MAX_ATTEMPTS)
        return invalid("max_attempts: must be from 1 to %d", JOB_MAX_ATTEMPTS);
    int code = check_limit_set("limits", &job->limits, error);
    return code < 0 ? code : check_limit_set("build_limits", &job->build_limits, error);
}

static int check_json(const char *field, Content content, bool is_list, Error *error) {
    if (!content.bytes.data)
        return check_digest(field, content.blob, error);
    if (!text_has_few_json_parts(content.bytes))
        return invalid("%s: has over %d parts", field, JSON_MAX_PARTS);
    json_error_t problem;
    json_auto_t *value = json_exact_load(content.bytes, 0, &problem);
    if (!value)
        return invalid("%s: is not JSON: %s", field, problem.text);
    if (is_list && !json_is_array(value))
        return invalid("%s: must be the list of arguments, as in [1, \"a\"]", field);
    return 0;
}

/* A job's cases are all calls, or none is. */
static int check_case_form(const Job *job, const JobCase *item, Error *error) {
    if (!job->entry_point && (content_is_set(item->call) || content_is_set(item->expected)))
        return invalid("%s: needs the job's entry_point; a program's output is expected_stdout",
                       content_is_set(item->call) ? "call" : "expected");
    if (!job->entry_point)
        return 0;
    const char *other = content_is_set(item->input)             ? "stdin"
                        : content_is_set(item->expected_stdout) ? "expected_stdout"
                        : item->args.count > 0                  ? "args"
                                                                : NULL;
    if (other)
        return invalid("%s: cannot go with entry_point, whose cases have call and expected", other);
    return content_is_set(item->call) ? 0 : invalid("call: is missing; give [] for no arguments");
}

static int check_case(const Job *job, const JobCase *item, Error *error) {
    if (check_arguments("args", item->args, error) < 0 ||
        check_digest("stdin", item->input.blob, error) < 0 ||
        check_digest("expected_stdout", item->expected_stdout.blob, error) < 0 ||
        check_text("name", item->name, JOB_MAX_NAME_BYTES, error) < 0 ||
        check_file_set(item->files, error) < 0 ||
        check_limit_set("limits", &item->limits, error) < 0 ||
        check_case_form(job, item, error) < 0 || check_json("call", item->call, true, error) < 0)
        return -EINVAL;
    return check_json("expected", item->expected, false, error);
}

static int check_entry_point(const Job *job, Error *error) {
    if (!job->entry_point)
        return 0;
    const char *other = job->argv.count > 0          ? "argv"
                        : job->args.count > 0        ? "args"
                        : content_is_set(job->input) ? "stdin"
                        : job->end_marker            ? "end_marker"
                        : job->checker.interactive   ? "checker.interactive"
                        : job->compare == COMPARE_EXACT || job->compare == COMPARE_LINES ? "compare"
                                                                                         : NULL;
    if (other)
        return invalid(
            "%s: cannot go with entry_point, which calls a function and compares its value", other);
    if (job->cases.count == 0)
        return invalid("entry_point: needs cases, such as {\"call\": [1], \"expected\": 2}");
    const char *name = job->entry_point;
    for (const char *c = name; c == name || c[-1]; c++) {
        bool starts = c == name || c[-1] == '.';
        bool is_letter = isalpha((unsigned char)*c) || *c == '_' || *c == '$' || (*c & 0x80);
        if (!is_letter && (starts || (*c && *c != '.' && !isdigit(*c))))
            return invalid("entry_point: \"%s\" is not a name, such as f or Solution.f", name);
    }
    return 0;
}

static int check_checker(const Job *job, Error *error) {
    const JobChecker *checker = &job->checker;
    if (!checker->language && !checker->code.data && !checker->interactive &&
        checker->files.count + checker->args.count == 0 && checker->protocol == PROTOCOL_TESTLIB &&
        shape_is_default(&limits_shape, &checker->limits))
        return 0;
    if (!checker->language || !checker->code.data)
        return invalid("checker.%s: is missing", checker->language ? "code" : "language");
    if (job->cases.count == 0)
        return invalid("checker: needs cases to check");
    if (job->compare != COMPARE_TOKENS || job->ignore_case)
        return invalid("compare: cannot go with a checker, which does the comparing");
    if (checker->interactive && job->end_marker)
        return invalid("end_marker: cannot go with an interactor, which takes all the output");
    if (!utf8_is_valid(checker->code))
        return invalid("checker.code: is not UTF-8");
    if (check_name("language", checker->language, JOB_MAX_NAME_BYTES, error) < 0 ||
        check_arguments("args", checker->args, error) < 0 ||
        check_file_set(checker->files, error) < 0 ||
        check_limit_set("limits", &checker->limits, error) < 0)
        return error_wrap(error, -EINVAL, "checker");
    return 0;
}

static int check_cases(const Job *job, Error *error) {
    if (job->tolerance.set != (job->compare == COMPARE_FLOAT))
        return invalid("compare: float, and only float, has a tolerance: {\"float\": 1e-6}");
    if (job->tolerance.set && (!isfinite(job->tolerance.value) || job->tolerance.value < 0))
        return invalid("compare: the tolerance must be 0 or more");
    if (check_name("end_marker", job->end_marker, MARKER_MAX_BYTES, error) < 0 ||
        check_count("cases", job->cases.count, JOB_MAX_CASES, error) < 0)
        return -EINVAL;
    if (long_or(job->max_timeouts, 1) < 1)
        return invalid("max_timeouts: must be 1 or more");
    size_t arguments = 0;
    for (size_t i = 0; i < job->cases.count; i++) {
        const JobCase *item = &job->cases.items[i];
        arguments += item->args.count;
        if (check_case(job, item, error) < 0)
            return error_wrap(error, -EINVAL, "cases[%zu]", i);
    }
    return check_count("cases.args", arguments, JOB_MAX_CASE_ARGUMENTS, error);
}

static int check_features(const Job *job, Error *error) {
    if (check_name_list("allow_hosts", job->allow_hosts, error) < 0 ||
        check_name_list("collect", job->collect, error) < 0 ||
        check_digest("snapshot.from", job->snapshot.from, error) < 0)
        return -EINVAL;
    if (check_text("junit", job->junit, JOB_MAX_PATH_BYTES, error) < 0)
        return -EINVAL;
    if (job->junit && path_fault(job->junit))
        return invalid("junit: \"%.200s\" %s", job->junit, path_fault(job->junit));
    if (job->lockfile.kind != LOCKFILE_PIP && !job->lockfile.text)
        return invalid("lockfile.text: is missing");
    return check_text("lockfile.text", job->lockfile.text, JOB_MAX_BYTES, error);
}

static int check_root(const Job *job, Error *error) {
    if (check_name("user", job->user, JOB_MAX_USER_BYTES, error) < 0 ||
        check_name("workdir", job->workdir, JOB_MAX_PATH_BYTES, error) < 0)
        return -EINVAL;
    if (job->workdir && *job->workdir != '/')
        return invalid("workdir: \"%.200s\" is relative; give an absolute path", job->workdir);
    if (job->build_limits.disk_bytes.set || job->checker.limits.disk_bytes.set)
        return invalid("%s.disk: only the program's own root can be writable",
                       job->build_limits.disk_bytes.set ? "build_limits" : "checker.limits");
    bool has_disk = job->limits.disk_bytes.set;
    FOR_EACH (test, job->cases)
        has_disk |= test->limits.disk_bytes.set;
    if (has_disk && !job->writable_root)
        return invalid("limits.disk: needs writable_root; the size of /scratch is limits.scratch");
    return 0;
}

int job_validate(const Job *job, Error *error) {
    static int (*const checks[])(const Job *, Error *) = {
        check_names,       check_program, check_environment, check_files,    check_limits,
        check_entry_point, check_checker, check_cases,       check_features, check_root,
    };
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (checks[i](job, error) < 0)
            return -EINVAL;
    return 0;
}
