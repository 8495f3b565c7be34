#include "producer-cli/commands/frame/grading_options.h"

#include <string.h>

#include "common/base/text.h"
#include "common/base/text_file.h"
#include "common/languages/language.h"
#include "producer-cli/client/input/case_folder.h"
#include "producer-cli/client/input/host_files.h"

const Option grading_options[] = {
    {"build-arg", "ARG", "Give the compiler an argument; may be repeated"},
    {"junit", "PATH", "Read the JUnit report that the program writes there"},
    {"cases", "FOLDER", "Run it on each input there, such as 1.in, and compare with 1.out"},
    {"raw-cases", NULL, "Send those files byte for byte, not as text"},
    {"entry-point", "NAME", "Call this function; inputs and answers are JSON"},
    {"compare", "MODE", "tokens (the default), lines or exact"},
    {"tolerance", "ERROR", "Let numbers differ by this much, such as 1e-6"},
    {"ignore-case", NULL, "Let letter case differ"},
    {"stop-on-failure", NULL, "Skip the cases after the first that fails"},
    {"max-timeouts", "N", "Skip the rest once this many cases have run out of time"},
    {"checker", "SCRIPT", "Let this program judge each output"},
    {"interactor", "SCRIPT", "Let this program talk to it, and judge it"},
    {"checker-protocol", "NAME", "Of either: testlib (the default) or kattis"},
    {"checker-language", "NAME", "Its language, if its ending or #! line does not say"},
    {"checker-file", "PATH[:NAME]", "Give it a file or folder; may be repeated"},
    {"checker-arg", "ARG", "Give it an argument; may be repeated"},
    {"checker-timeout", "TIME", "Its wall time limit"},
    {"checker-memory", "SIZE", "Its memory limit"},
    {0},
};

int call_language(Call *call, const char *option, const char *path, Bytes code, const char **name,
                  Error *error) {
    if ((*name = call_value(call, option)))
        return 0;
    AUTO(languages_clear) Languages languages = {0};
    int r = languages_load(&languages, call->settings->languages, error);
    if (r < 0)
        return r;
    const Language *language = language_of_script(&languages, path, code);
    if (!language)
        return error_set(error, -EINVAL,
                         "neither the ending nor a #! line gives the language of %s; use --%s",
                         path, option);
    *name = arena_text(&call->arena, language->name);
    return 0;
}

/* An option that could have no effect is a mistake, and the result would hide it. */
static int check_company(const Call *call, Error *error) {
    bool has_judge = call_has(call, "checker") || call_has(call, "interactor");
    bool needs_cases = false;
    for (const Option *option = grading_options; option->name; option++) {
        const char *value = call_value(call, option->name);
        if (value && needs_cases && !call_has(call, "cases"))
            return error_set(error, -EINVAL, "--%s needs --cases", option->name);
        if (value && !has_judge && text_starts_with(option->name, "checker-"))
            return error_set(error, -EINVAL, "--%s needs --checker or --interactor", option->name);
        needs_cases |= text_equal(option->name, "cases");
    }
    static const Pair rivals[] = {
        {"checker", "interactor"}, {"compare", "tolerance"}, {"cases", "interactive"}};
    for (const Pair *pair = rivals; pair < rivals + COUNT_OF(rivals); pair++)
        if (call_has(call, pair->name) && call_has(call, pair->value))
            return error_set(error, -EINVAL, "--%s cannot go with --%s", pair->name, pair->value);
    return 0;
}

/* Both are NULL without the option. What is not UTF-8 is left for the job's own checks. */
static json_t *text_of(const Call *call, const char *option) {
    return json_string_nocheck(call_value(call, option));
}

static json_t *list_of(Call *call, const char *option) {
    Strings values = call_values(call, option);
    json_t *list = values.count ? json_array() : NULL;
    FOR_EACH (value, values)
        json_array_append_new(list, json_string_nocheck(*value));
    return list;
}

/* Such as testlib.h, which nearly every checker has beside it. */
static int add_headers(HostFiles *host, json_t *files, const char *path, const char *code,
                       Error *error) {
    int folder_size = (int)(basename(path) - path);
    for (const char *at = code; (at = strstr(at, "#include")); at++) {
        const char *quote = at + strlen("#include") + strspn(at + strlen("#include"), " \t");
        if (*quote != '"')
            continue;
        AUTO(free) char *name = xasprintf("%.*s", (int)strcspn(quote + 1, "\"/\n"), quote + 1);
        AUTO(free) char *beside = xasprintf("%.*s%s", folder_size, path, name);
        AUTO(free) char *renamed = xasprintf("%s:%s", beside, name);
        bool is_header = text_ends_with(name, ".h") || text_ends_with(name, ".hpp");
        if (is_header && !json_object_get(files, name) && access(beside, F_OK) == 0 &&
            host_files_add(host, files, renamed, error) < 0)
            return -EINVAL;
    }
    return 0;
}

static int set_checker(Call *call, const char *path, json_t *job, Error *error) {
    AUTO(buffer_clear) Buffer code = {0};
    const char *language = NULL;
    int r;
    if ((r = text_file_read(path, JOB_MAX_BYTES, &code, error)) < 0 ||
        (r = call_language(call, "checker-language", path, buffer_bytes(&code), &language, error)) <
            0)
        return r;
    AUTO(large_data_clear) LargeData large = {.settings = call->settings};
    HostFiles host = {.large = &large};
    json_t *files = json_object();
    json_object_set_new(
        job, "checker",
        json_pack("{so,ss,so,so*,so*,sb,s{so*,so*}}", "language", json_string_nocheck(language),
                  "code", buffer_bytes(&code).data, "files", files, "args",
                  list_of(call, "checker-arg"), "protocol", text_of(call, "checker-protocol"),
                  "interactive", call_has(call, "interactor"), "limits", "timeout",
                  text_of(call, "checker-timeout"), "memory", text_of(call, "checker-memory")));
    Strings given = call_values(call, "checker-file");
    FOR_EACH (file, given)
        if ((r = host_files_add(&host, files, *file, error)) < 0)
            return error_wrap(error, r, "--checker-file");
    return add_headers(&host, files, path, buffer_bytes(&code).data, error);
}

int grading_options_apply(Call *call, json_t *job, Error *error) {
    int r = check_company(call, error);
    if (r < 0)
        return r;
    json_t *compare = call_has(call, "tolerance")
                          ? json_pack("{so}", "float", text_of(call, "tolerance"))
                          : text_of(call, "compare");
    json_object_update_new(
        job, json_pack("{so*,so*,so*,so*,so*,sb,sb}", "build_args", list_of(call, "build-arg"),
                       "junit", text_of(call, "junit"), "entry_point", text_of(call, "entry-point"),
                       "compare", compare, "max_timeouts", text_of(call, "max-timeouts"),
                       "ignore_case", call_has(call, "ignore-case"), "stop_on_failure",
                       call_has(call, "stop-on-failure")));
    const char *judge = call_value(call, "checker") ?: call_value(call, "interactor");
    return judge ? set_checker(call, judge, job, error) : 0;
}

int grading_options_add_cases(Call *call, Job *job, Error *error) {
    const char *folder = call_value(call, "cases");
    AUTO(large_data_clear) LargeData large = {.settings = call->settings};
    return folder ? case_folder_read(folder, call_has(call, "raw-cases"), &large, job, error) : 0;
}
