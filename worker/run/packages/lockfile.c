#include "worker/run/packages/lockfile.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>

#include "common/base/text.h"

#define MODULES "node_modules/"
#define BLANKS " \t"
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static const char *without_mark(const char *text) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    return text_starts_with(text, byte_order_mark) ? text + strlen(byte_order_mark) : text;
}

/* Appends one line without its comment, and returns where the next begins. */
static const char *take_line(const char *text, Buffer *line) {
    size_t length = strcspn(text, "\r\n"), kept = 0;
    while (kept < length &&
           (text[kept] != '#' || (kept > 0 && !isblank((unsigned char)text[kept - 1]))))
        kept++;
    while (kept > 0 && isblank((unsigned char)text[kept - 1]))
        kept--;
    buffer_append(line, text, kept);
    text += length;
    return text + (text_starts_with(text, "\r\n") ? 2 : *text != '\0');
}

static bool is_option(const char *text, const char *name) {
    size_t length = strlen(name);
    return strncmp(text, name, length) == 0 && (!text[length] || strchr("=" BLANKS, text[length]));
}

static bool is_one_of(const char *text, const char *const *names) {
    while (*names && !is_option(text, *names))
        names++;
    return *names != NULL;
}

/* The first option in `text` that is not among `names`, or NULL. */
static const char *other_option(const char *text, const char *const *names) {
    for (const char *word = text; *word; word += strspn(word, BLANKS)) {
        if (*word == '-' && !is_one_of(word, names))
            return word;
        word += strcspn(word, BLANKS);
    }
    return NULL;
}

/* NAME[EXTRAS]==VERSION, and then only a marker or options. */
static bool is_pinned(const char *text) {
    if (!isalnum((unsigned char)*text))
        return false;
    text += strspn(text, ALPHANUMERIC "._-");
    text += strspn(text, BLANKS);
    if (*text == '[' && strchr(text, ']'))
        text = strchr(text, ']') + 1;
    text += strspn(text, BLANKS);
    if (!text_starts_with(text, "=="))
        return false;
    text += strspn(text, "=");
    text += strspn(text, BLANKS);
    size_t version = strspn(text, ALPHANUMERIC "._-+!");
    text += version + strspn(text + version, BLANKS);
    return version > 0 && (*text == '\0' || *text == ';' || *text == '-');
}

static int take_requirement(const char *line, Buffer *out, Error *error) {
    static const char *const dropped[] = {"-i", "--index-url", "--trusted-host", NULL};
    static const char *const kept[] = {"--hash",      "--require-hashes", "--only-binary",
                                       "--no-binary", "--prefer-binary",  "--pre",
                                       NULL};
    if (!*line || is_one_of(line, dropped))
        return 0;
    /* pip would also end a line at a form feed or a Unicode separator. */
    for (const char *c = line; *c; c++)
        if (*c != '\t' && (*c < ' ' || *c > '~'))
            return error_set(error, -EINVAL, "a requirement may hold only printable ASCII");
    const char *option = other_option(line, kept);
    if (option)
        return error_set(error, -EINVAL,
                         "the option %.*s is not allowed: list each package as NAME==VERSION",
                         (int)strcspn(option, "=" BLANKS), option);
    if (*line != '-' && !is_pinned(line))
        return error_set(error, -EINVAL,
                         "\"%.100s\" is not pinned: write NAME==VERSION, as `pip freeze` does",
                         line);
    buffer_printf(out, "%s", line);
    return 0;
}

int lockfile_clean_pip(const char *text, Buffer *requirements, Error *error) {
    text = without_mark(text);
    for (unsigned number = 1; *text; number++) {
        AUTO(buffer_clear) Buffer line = {0};
        unsigned first = number;
        text = take_line(text, &line);
        while (line.size > 0 && line.data[line.size - 1] == '\\') {
            line.data[line.size - 1] = ' ';
            number += *text != '\0';
            text = take_line(text, &line);
        }
        const char *start = line.data ?: "";
        if (take_requirement(start + strspn(start, BLANKS), requirements, error) < 0)
            return error_wrap(error, -EINVAL, "line %u", first);
        /* Lines keep their numbers, which pip quotes. */
        for (unsigned i = first; i <= number; i++)
            buffer_printf(requirements, "\n");
    }
    return 0;
}

static int not_from_registry(const char *name, Error *error) {
    return error_set(error, -EINVAL,
                     "%.200s comes from a folder, a repository or a URL: only packages of the "
                     "registry can be installed",
                     name);
}

/*
 * `npm ci` holds each locked version to the ranges that ask for it. Overrides and
 * --legacy-peer-deps break those ranges on purpose, and the lockfile records neither.
 */
static int drop_ranges(json_t *package, Error *error) {
    static const char *const kinds[] = {"dependencies", "devDependencies", "optionalDependencies"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *name = NULL;
        json_t *range = NULL;
        json_object_foreach (json_object_get(package, kinds[i]), name, range) {
            const char *text = json_string_value(range) ?: "";
            if (text_starts_with(text, "http://") || text_starts_with(text, "https://"))
                return not_from_registry(name, error);
            json_string_set(range, "*");
        }
    }
    json_object_del(package, "peerDependencies");
    json_object_del(package, "peerDependenciesMeta");
    return 0;
}

/* Makes a package that only peers ask for a dependency of its folder's owner, so that it stays. */
static void adopt_peer(json_t *packages, const char *path, json_t *package) {
    const char *folder = path;
    for (const char *next = path; (next = strstr(next, "/" MODULES)); next++)
        folder = next + 1;
    json_t *owner = json_object_getn(packages, path, (size_t)(folder - path) - (folder > path));
    const char *name = folder + strlen(MODULES);
    const char *kind = json_is_true(json_object_get(package, "optional")) ? "optionalDependencies"
                                                                          : "dependencies";
    if (!json_object_get(owner, kind))
        json_object_set_new(owner, kind, json_object());
    json_object_set_new(json_object_get(owner, kind), name, json_string("*"));
    json_object_del(package, "peer");
}

static int clean_npm_package(const char *path, json_t *package, Error *error) {
    const char *resolved = json_string_value(json_object_get(package, "resolved"));
    const char *version = json_string_value(json_object_get(package, "version"));
    /* Private registries have paths of their own. A hash proves that ours has the same file. */
    bool is_from_registry =
        !resolved || (text_starts_with(resolved, "http") &&
                      (strstr(resolved, "/-/") || json_object_get(package, "integrity")));
    if (!text_starts_with(path, MODULES) || json_object_get(package, "link") || !is_from_registry)
        return not_from_registry(path, error);
    /* MAJOR.MINOR.PATCH, as opposed to a range. */
    size_t numbers = version ? strspn(version, "0123456789.") : 0;
    const char *dot = numbers ? memchr(version, '.', numbers) : NULL;
    if (!dot || dot == memrchr(version, '.', numbers) || !strchr("-+", version[numbers]) ||
        version[strspn(version, ALPHANUMERIC ".-+")])
        return error_set(error, -EINVAL, "%.200s is not pinned to one version", path);
    json_object_del(package, "resolved");
    return 0;
}

static void append_json(Buffer *out, const json_t *json) {
    AUTO(free) char *text = json_dumps(json, JSON_COMPACT);
    buffer_printf(out, "%s", text);
}

int lockfile_clean_npm(const char *text, Buffer *lock, Buffer *manifest, Error *error) {
    if (!text_has_few_json_parts(bytes_of(text)))
        return error_set(error, -E2BIG, "it has over 1,000,000 parts");
    json_error_t problem;
    json_auto_t *json = json_loads(without_mark(text), 0, &problem);
    if (!json)
        return error_set(error, -EINVAL, "line %d: it is not a package-lock.json: %s", problem.line,
                         problem.text);
    json_t *packages = json_object_get(json, "packages"), *package = NULL;
    json_t *project = json_object_get(packages, "");
    if (!json_is_object(project))
        return error_set(error, -EINVAL,
                         "it is not a package-lock.json of version 2 or 3: make one with `npm "
                         "install --package-lock-only --lockfile-version 3`");
    const char *path = NULL;
    json_object_foreach (packages, path, package) {
        if ((*path && clean_npm_package(path, package, error) < 0) ||
            drop_ranges(package, error) < 0)
            return -EINVAL;
        if (*path && json_is_true(json_object_get(package, "peer")))
            adopt_peer(packages, path, package);
    }
    json_object_del(json, "dependencies"); /* Version 2's second copy, for npm 6. */
    json_object_del(project, "bin");       /* The project's own files are not there. */
    append_json(lock, json);
    append_json(manifest, project);
    return 0;
}
