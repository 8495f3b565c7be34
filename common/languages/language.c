#include "common/languages/language.h"

#include <regex.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/text_file.h"
#include "common/languages/sections.h"

#define MAX_FILE_BYTES MIB

extern const char builtin_languages[];

typedef enum KeyKind { TEXT, NAMES, WORDS, VARIABLES, DURATION, SIZE, COUNT, NUMBER } KeyKind;

static const struct Key {
    const char *name;
    KeyKind kind;
    size_t offset;
} keys[] = {
    {"aliases", NAMES, offsetof(Language, aliases)},
    {"endings", NAMES, offsetof(Language, endings)},
    {"file", TEXT, offsetof(Language, file)},
    {"prepare", TEXT, offsetof(Language, prepare)},
    {"speed-up", TEXT, offsetof(Language, speed_up)},
    {"build", TEXT, offsetof(Language, build)},
    {"check", TEXT, offsetof(Language, check)},
    {"run", WORDS, offsetof(Language, run)},
    {"call", WORDS, offsetof(Language, call)},
    {"junit", TEXT, offsetof(Language, junit)},
    {"env", VARIABLES, offsetof(Language, env)},
    {"runtime-env", VARIABLES, offsetof(Language, runtime_env)},
    {"search-paths", VARIABLES, offsetof(Language, search_paths)},
    {"out-of-memory", TEXT, offsetof(Language, out_of_memory)},
    {"uncaught", TEXT, offsetof(Language, uncaught)},
    {"build-timeout", DURATION, offsetof(Language, build_limits.timeout_ms)},
    {"build-cpus", NUMBER, offsetof(Language, build_limits.cpus)},
    {"build-memory", SIZE, offsetof(Language, build_limits.memory_bytes)},
    {"build-processes", COUNT, offsetof(Language, build_limits.processes)},
    {"build-scratch", SIZE, offsetof(Language, build_limits.scratch_bytes)},
};

#define SPACES " \t\n"

/* Splits at the `gaps` that are outside quotes. */
static int split_words(const char *text, const char *gaps, Arena *arena, Strings *words,
                       Error *error) {
    *words = (Strings){0};
    char *out = arena_alloc(arena, strlen(text) + 1, 1);
    while (*(text += strspn(text, gaps))) {
        *LIST_ADD(arena, words) = out;
        char quote = 0;
        for (; *text && (quote || !strchr(gaps, *text)); text++) {
            if (*text == quote)
                quote = 0;
            else if (!quote && (*text == '"' || *text == '\''))
                quote = *text;
            else
                *out++ = *text;
        }
        if (quote)
            return error_set(error, -EINVAL, "a %c is never closed", quote);
        out++;
    }
    return 0;
}

static int parse_variables(const char *text, Arena *arena, Pairs *variables, Error *error) {
    Strings words;
    int code = split_words(text, SPACES, arena, &words, error);
    if (code < 0)
        return code;
    *variables = (Pairs){0};
    FOR_EACH (word, words) {
        const char *equals = strchr(*word, '=');
        if (!equals || equals == *word)
            return error_set(error, -EINVAL, "\"%s\" is not NAME=value", *word);
        Bytes name = arena_bytes(arena, (Bytes){*word, (size_t)(equals - *word)});
        *LIST_ADD(arena, variables) = (Pair){name.data, equals + 1};
    }
    return 0;
}

static int parse_limit(KeyKind kind, const char *text, void *field, Error *error) {
    int64_t whole = 0;
    double number = 0;
    int code = kind == DURATION ? duration_parse(text, &whole, error)
               : kind == SIZE   ? size_parse(text, &whole, error)
               : kind == COUNT  ? integer_parse(text, &whole, error)
                                : number_parse(text, &number, error);
    if (code < 0)
        return code;
    if (whole <= 0 && number <= 0)
        return error_set(error, -EINVAL, "it must be above zero");
    if (kind == NUMBER)
        *(MaybeDouble *)field = some_double(number);
    else
        *(MaybeLong *)field = some_long(whole);
    return 0;
}

/* Takes all that another language has by now, but for its names. */
static int take_after(Language *language, const Language *model, const char *name, Error *error) {
    if (!model)
        return error_set(error, -EINVAL, "no language \"%s\" comes before this one", name);
    Language own = *language;
    *language = *model;
    language->name = own.name;
    language->aliases = own.aliases;
    language->endings = own.endings;
    language->runtime_env = own.runtime_env; /* The model's reaches every job already. */
    return 0;
}

static int set_key(Languages *languages, Language *language, const IniEntry *entry, Error *error) {
    Arena *arena = &languages->arena;
    if (strcasecmp(entry->key, "like") == 0)
        return take_after(language, language_find(languages, entry->value), entry->value, error);
    Nearest nearest = {.typed = entry->key};
    for (const struct Key *key = keys; key < keys + COUNT_OF(keys); key++) {
        nearest_offer(&nearest, key->name);
        if (strcasecmp(key->name, entry->key) != 0)
            continue;
        void *field = (char *)language + key->offset;
        if (key->kind == NAMES || key->kind == WORDS)
            return split_words(entry->value, key->kind == NAMES ? SPACES "," : SPACES, arena, field,
                               error);
        if (key->kind == VARIABLES)
            return parse_variables(entry->value, arena, field, error);
        if (key->kind != TEXT)
            return parse_limit(key->kind, entry->value, field, error);
        *(const char **)field = *entry->value ? entry->value : NULL;
        return 0;
    }
    if (nearest.best)
        return error_set(error, -EINVAL, "unknown key; did you mean \"%s\"?", nearest.best);
    return error_set(error, -EINVAL, "unknown key; a language has file, build and run");
}

static Language *find_or_add(Languages *languages, const char *name) {
    FOR_EACH (language, languages->all)
        if (strcasecmp(language->name, name) == 0)
            return language;
    Language *language = LIST_ADD(&languages->arena, &languages->all);
    language->name = name;
    return language;
}

static int check_language(const Language *language, Error *error) {
    const char *file = language->file;
    if (!file || language->run.count == 0)
        return error_set(error, -EINVAL, "it lacks \"%s\"", file ? "run" : "file");
    if (strpbrk(file, "/ \t\n") || strchr(".-", file[0]))
        return error_set(error, -EINVAL, "\"file\" must be a plain name, such as main.py");
    if (language->prepare && !language->build)
        return error_set(error, -EINVAL, "\"prepare\" is of no use without \"build\"");
    const char *patterns[] = {language->out_of_memory, language->uncaught};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        regex_t pattern;
        if (regcomp(&pattern, patterns[i] ?: "", REG_EXTENDED | REG_NOSUB) != 0)
            return error_set(error, -EINVAL, "\"%s\" is not a regular expression", patterns[i]);
        regfree(&pattern);
    }
    return 0;
}

int languages_parse(Languages *languages, const char *origin, Bytes text, Error *error) {
    IniEntries entries;
    int code = sections_parse(text, &languages->arena, &entries, error);
    if (code < 0)
        return error_wrap(error, code, "%s", origin);
    FOR_EACH (entry, entries) {
        code = set_key(languages, find_or_add(languages, entry->section), entry, error);
        if (code < 0)
            return error_wrap(error, code, "%s: line %d: %s", origin, entry->line, entry->key);
    }
    FOR_EACH (language, languages->all)
        if ((code = check_language(language, error)) < 0)
            return error_wrap(error, code, "%s: [%s]", origin, language->name);
    return 0;
}

int languages_load(Languages *languages, const char *path, Error *error) {
    int code = languages_parse(languages, "languages.ini", bytes_of(builtin_languages), error);
    if (code < 0 || !path)
        return code;
    AUTO(buffer_clear) Buffer text = {0};
    if ((code = text_file_read(path, MAX_FILE_BYTES, &text, error)) < 0)
        return error_wrap(error, code, "cannot read the languages");
    return languages_parse(languages, path, buffer_bytes(&text), error);
}

void languages_clear(Languages *languages) {
    arena_clear(&languages->arena);
    *languages = (Languages){0};
}

const Language *language_find(const Languages *languages, const char *name) {
    const Language *by_alias = NULL;
    FOR_EACH (language, languages->all) {
        if (strcasecmp(language->name, name) == 0)
            return language;
        FOR_EACH (alias, language->aliases)
            if (strcasecmp(*alias, name) == 0)
                by_alias = language;
    }
    return by_alias;
}

/* Understands "#!/bin/sh -e", "#!/usr/bin/env -S python3 -u" and "#!/usr/bin/python3.11". */
static const Language *language_of_first_line(const Languages *languages, Bytes text) {
    if (text.size < 2 || memcmp(text.data, "#!", 2) != 0)
        return NULL;
    char line[256] = "";
    memcpy(line, text.data + 2, text.size - 2 < sizeof line ? text.size - 2 : sizeof line - 1);
    line[strcspn(line, "\r\n")] = 0;
    char *rest = line;
    for (char *word; (word = strsep(&rest, " \t"));) {
        char *name = basename(word);
        if (!*name || *word == '-' || strchr(word, '=') || text_equal(name, "env"))
            continue;
        const Language *language = language_find(languages, name);
        name[strcspn(name, "0123456789")] = 0;
        return language ? language : language_find(languages, name);
    }
    return NULL;
}

const Language *language_of_script(const Languages *languages, const char *path, Bytes text) {
    const Language *found = language_of_first_line(languages, text);
    const char *ending = strrchr(path, '.');
    if (found || !ending)
        return found;
    FOR_EACH (language, languages->all)
        FOR_EACH (known, language->endings)
            if (strcasecmp(*known + (**known == '.'), ending + 1) == 0)
                found = language;
    return found;
}

const char *language_fill(const char *text, Pairs values, Arena *arena) {
    AUTO(buffer_clear) Buffer out = {0};
    for (const char *open; (open = strchr(text, '{'));) {
        size_t size = strcspn(open + 1, "{}");
        const char *name = arena_bytes(arena, (Bytes){open + 1, size}).data;
        const char *value = open[size + 1] == '}' ? pairs_find(values, name) : NULL;
        buffer_printf(&out, "%.*s%s", (int)(open - text), text, value ? value : "{");
        text = value ? open + size + 2 : open + 1;
    }
    return out.data ? arena_printf(arena, "%s%s", out.data, text) : text;
}

/* The first match, or absent. */
static Bytes search(const char *expression, Bytes text) {
    regex_t pattern;
    if (!expression || text.size == 0 || regcomp(&pattern, expression, REG_EXTENDED) != 0)
        return (Bytes){0};
    regmatch_t range = {0, (regoff_t)text.size};
    bool found = regexec(&pattern, text.data, 1, &range, REG_STARTEND) == 0;
    regfree(&pattern);
    return found ? (Bytes){text.data + range.rm_so, (size_t)(range.rm_eo - range.rm_so)}
                 : (Bytes){0};
}

static Bytes without_space(Bytes text, Buffer *out) {
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] > ' ')
            buffer_append(out, text.data + i, 1);
    return buffer_bytes(out);
}

/* A quote may be spaced anew, and what follows a colon may be the quoting program's own. */
static bool says_by_itself(const char *expression, Bytes errors, Bytes input) {
    Bytes words = search(expression, errors);
    if (!words.data || input.size == 0)
        return words.data;
    const char *colon = memchr(words.data, ':', words.size);
    AUTO(buffer_clear) Buffer needle = {0};
    AUTO(buffer_clear) Buffer haystack = {0};
    words.size = colon ? (size_t)(colon - words.data) : words.size;
    words = without_space(words, &needle);
    input = without_space(input, &haystack);
    return !memmem(input.data, input.size, words.data, words.size);
}

bool language_ran_out_of_memory(const Language *language, Bytes errors, Bytes input) {
    return says_by_itself(language->out_of_memory, errors, input);
}

bool language_crashed(const Language *language, Bytes errors, Bytes input) {
    return says_by_itself(language->uncaught, errors, input);
}
