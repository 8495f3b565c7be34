/* Reading settings from flags, the environment and the configuration file. */
#include "common/settings/settings.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include <ini.h>

#include "common/base/text.h"
#include "common/base/text_file.h"
#include "common/base/units.h"
#include "common/settings/table.h"

#define VARIABLE_PREFIX "MAYFLY_"
#define KAFKA_PREFIX VARIABLE_PREFIX "KAFKA_"
#define KAFKA_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum { CONFIG_MAX_BYTES = 256 * 1024 };

/* The environment or the file, and the rows that it has set. A list grows within one source. */
typedef struct SettingSource {
    Settings *settings;
    uint64_t set[2];
    Pairs kafka;
} SettingSource;

static bool row_in(const uint64_t *rows, const Setting *setting) {
    size_t row = (size_t)(setting - settings_table);
    return rows[row / 64] >> row % 64 & 1;
}

static void row_add(uint64_t *rows, const Setting *setting) {
    size_t row = (size_t)(setting - settings_table);
    rows[row / 64] |= UINT64_C(1) << row % 64;
}

/* Lower case, with `separator` for each underscore. */
static char *respell(const char *name, size_t size, char separator) {
    char *copy = xasprintf("%.*s", (int)size, name);
    for (char *c = copy; *c; c++)
        *c = (char)(*c == '_' ? separator : tolower((unsigned char)*c));
    return copy;
}

static const Setting *setting_find(const char *name, size_t size) {
    AUTO(free) char *wanted = respell(name, size, '-');
    for (size_t i = 0; i < settings_table_size; i++)
        if (strcmp(settings_table[i].name, wanted) == 0)
            return &settings_table[i];
    return NULL;
}

void settings_offer_names(Nearest *nearest) {
    for (size_t i = 0; i < settings_table_size; i++)
        nearest_offer(nearest, settings_table[i].name);
}

static const char *nearest_name(const char *typed) {
    Nearest nearest = {.typed = typed};
    settings_offer_names(&nearest);
    return nearest.best;
}

static int switch_parse(const char *text, bool *value, Error *error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return 0;
        }
    return error_set(error, -EINVAL, "\"%.60s\" is neither true nor false", text);
}

static int choice_parse(const char *text, const char *choices, int *value, Error *error) {
    const char *word = choices;
    for (int position = 0; *word; position++) {
        size_t size = strcspn(word, "|");
        if (strlen(text) == size && strncasecmp(text, word, size) == 0) {
            *value = position;
            return 0;
        }
        word += size + (word[size] == '|');
    }
    return error_set(error, -EINVAL, "\"%.60s\" is not one of %s", text, choices);
}

static void list_extend(Arena *arena, Strings *list, const char *text) {
    while (*(text += strspn(text, ", \t"))) {
        size_t size = strcspn(text, ",");
        const char *next = text + size;
        while (isblank((unsigned char)text[size - 1]))
            size--;
        *LIST_ADD(arena, list) = arena_bytes(arena, (Bytes){text, size}).data;
        text = next;
    }
}

static int range_check(const Setting *setting, double value, Error *error) {
    if (setting->most == 0)
        return value > 0 ? 0 : error_set(error, -ERANGE, "must be more than 0");
    if (value >= setting->least && value <= setting->most)
        return 0;
    if (setting->kind == SETTING_DURATION)
        return error_set(error, -ERANGE, "must be from %s to %s",
                         duration_text((int64_t)setting->least).text,
                         duration_text((int64_t)setting->most).text);
    return error_set(error, -ERANGE, "must be from %.0f to %.0f", setting->least, setting->most);
}

static int setting_store(Settings *settings, const Setting *setting, const char *text, bool again,
                         Error *error) {
    void *member = (char *)settings + setting->offset;
    int code = 0;
    switch (setting->kind) {
    case SETTING_TEXT:
    case SETTING_URL:
    case SETTING_SECRET:
        if (!*text && setting->fallback)
            return error_set(error, -EINVAL, "cannot be empty");
        *(const char **)member = *text ? arena_text(&settings->arena, text) : NULL;
        return 0;
    case SETTING_LIST:
        if (!again)
            *(Strings *)member = (Strings){0};
        list_extend(&settings->arena, member, text);
        return 0;
    case SETTING_SWITCH:
        return switch_parse(text, member, error);
    case SETTING_CHOICE:
        return choice_parse(text, setting->hint, member, error);
    case SETTING_NUMBER:
        code = number_parse(text, member, error);
        return code < 0 ? code : range_check(setting, *(double *)member, error);
    case SETTING_COUNT:
        code = integer_parse(text, member, error);
        break;
    case SETTING_DURATION:
        code = duration_parse(text, member, error);
        break;
    case SETTING_SIZE:
        code = size_parse(text, member, error);
        break;
    }
    return code < 0 ? code : range_check(setting, (double)*(int64_t *)member, error);
}

Settings *settings_new(void) {
    Settings *settings = xcalloc(1, sizeof *settings);
    for (size_t i = 0; i < settings_table_size; i++) {
        const Setting *setting = &settings_table[i];
        if (setting->fallback &&
            setting_store(settings, setting, setting->fallback, false, NULL) < 0)
            abort();
    }
    return settings;
}

void settings_free(Settings *settings) {
    if (!settings)
        return;
    arena_clear(&settings->arena);
    free(settings);
}

static void property_add(Arena *arena, Pairs *properties, Bytes name, const char *value) {
    *LIST_ADD(arena, properties) = (Pair){arena_bytes(arena, name).data, arena_text(arena, value)};
}

static int take_property(Settings *settings, char **argv, Error *error) {
    int used = argv[0][2] ? 1 : 2;
    char *pair = used == 1 ? argv[0] + 2 : argv[1];
    char *equals = pair ? strchr(pair, '=') : NULL;
    if (!equals || equals == pair)
        return error_set(error, -EINVAL, "-X needs NAME=VALUE, a librdkafka property");
    property_add(&settings->arena, &settings->kafka, (Bytes){pair, (size_t)(equals - pair)},
                 equals + 1);
    if (property_is_credential(settings->kafka.items[settings->kafka.count - 1].name))
        memset(equals + 1, '*', strlen(equals + 1));
    return used;
}

int settings_take_flag(Settings *settings, char **argv, Error *error) {
    if (text_starts_with(argv[0], "-X"))
        return take_property(settings, argv, error);
    if (!text_starts_with(argv[0], "--"))
        return 0;
    char *name = argv[0] + 2, *equals = strchr(name, '=');
    const Setting *setting = setting_find(name, strcspn(name, "="));
    if (!setting)
        return 0;

    char on[] = "true";
    int used = equals || setting->kind == SETTING_SWITCH ? 1 : 2;
    char *value = equals ? equals + 1 : used == 1 ? on : argv[1];
    if (!value)
        return error_set(error, -EINVAL, "--%s needs a value: %s", setting->name, setting->hint);
    int code = setting_store(settings, setting, value, row_in(settings->given, setting), error);
    if (code < 0)
        return error_wrap(error, code, "--%s", setting->name);
    row_add(settings->given, setting);
    if (setting->kind == SETTING_URL)
        url_hide_credentials(value);
    if (setting->kind == SETTING_SECRET)
        memset(value, '*', strlen(value));
    return used;
}

static int source_store(SettingSource *source, const Setting *setting, const char *text,
                        Error *error) {
    if (row_in(source->settings->given, setting))
        return 0;
    bool again = row_in(source->set, setting);
    row_add(source->set, setting);
    return setting_store(source->settings, setting, text, again, error);
}

/* Makes what a source set final, and puts its properties before those of stronger sources. */
static void source_close(SettingSource *source) {
    Settings *settings = source->settings;
    for (size_t i = 0; i < COUNT_OF(source->set); i++)
        settings->given[i] |= source->set[i];
    FOR_EACH (property, settings->kafka)
        *LIST_ADD(&settings->arena, &source->kafka) = *property;
    settings->kafka = source->kafka;
}

static int read_variable(SettingSource *source, const char *entry, Error *error) {
    size_t size = strcspn(entry, "=");
    AUTO(free) char *value = xstrdup(entry + size + (entry[size] == '='));
    /* A script saved on Windows leaves a line end here, and so does a value kept in a file. */
    for (size_t end = strlen(value); end > 0 && strchr("\r\n", value[end - 1]); end--)
        value[end - 1] = '\0';
    if (text_starts_with(entry, KAFKA_PREFIX)) {
        AUTO(free)
        char *name = respell(entry + strlen(KAFKA_PREFIX), size - strlen(KAFKA_PREFIX), '.');
        property_add(&source->settings->arena, &source->kafka, bytes_of(name), value);
        return 0;
    }
    AUTO(free)
    char *name = respell(entry + strlen(VARIABLE_PREFIX), size - strlen(VARIABLE_PREFIX), '-');
    if (text_starts_with(name, "secret-") || text_starts_with(name, "local-") ||
        text_starts_with(name, "test-"))
        return 0;
    const Setting *setting = setting_find(name, strlen(name));
    if (setting) {
        /* Templates leave a variable empty when they have no value for it. */
        int code = *value ? source_store(source, setting, value, error) : 0;
        return code < 0 ? error_wrap(error, code, "%.*s", (int)size, entry) : 0;
    }
    const char *nearest = nearest_name(name);
    if (!nearest)
        return error_set(error, -EINVAL, "%.*s is not a setting", (int)size, entry);
    AUTO(free) char *variable = setting_variable(nearest);
    return error_set(error, -EINVAL, "%.*s is not a setting; did you mean %s?", (int)size, entry,
                     variable);
}

static int read_environment(Settings *settings, Error *error) {
    SettingSource source = {.settings = settings};
    for (char **entry = environ; entry && *entry; entry++) {
        int code =
            text_starts_with(*entry, VARIABLE_PREFIX) ? read_variable(&source, *entry, error) : 0;
        if (code < 0)
            return code;
    }
    source_close(&source);
    return 0;
}

typedef struct ConfigFile {
    SettingSource source;
    Error error; /* Of the first line that we refused. */
} ConfigFile;

static int read_key(ConfigFile *file, const char *section, const char *name, const char *value,
                    Error *error) {
    if (strcasecmp(section, "kafka") == 0) {
        property_add(&file->source.settings->arena, &file->source.kafka, bytes_of(name), value);
        return 0;
    }
    if (*section)
        return error_set(error, -EINVAL, "[%s] is not a section; the only one is [kafka]", section);
    const Setting *setting = setting_find(name, strlen(name));
    if (setting) {
        int code = source_store(&file->source, setting, value, error);
        return code < 0 ? error_wrap(error, code, "%s", name) : 0;
    }
    const char *nearest = nearest_name(name);
    if (nearest)
        return error_set(error, -EINVAL, "%s is not a setting; did you mean %s?", name, nearest);
    return error_set(error, -EINVAL, "%s is not a setting", name);
}

static int on_key(void *context, const char *section, const char *name, const char *value) {
    ConfigFile *file = context;
    size_t size = strlen(value);
    bool quoted = size >= 2 && strchr("\"'", value[0]) && value[size - 1] == value[0];
    AUTO(free) char *plain = xasprintf("%.*s", (int)size - 2 * quoted, value + quoted);
    return read_key(file, section, name, plain, *file->error.text ? NULL : &file->error) == 0;
}

/* A lone CR would let a comment swallow the file, and web pages put no-break spaces around "=". */
static void normalise_spacing(char *text) {
    static const char no_break[] = "\xc2\xa0";
    for (char *c = text; *c; c++) {
        if (c[0] == '\r' && c[1] != '\n')
            *c = '\n';
        /* One between other characters may be part of a password. */
        else if (text_starts_with(c, no_break) &&
                 (c == text || strchr(" \t\n=", c[-1]) || strchr(" \t\r\n=", c[2])))
            c[0] = c[1] = ' ';
    }
}

static int read_config(Settings *settings, Error *error) {
    const char *path = settings->config;
    AUTO(buffer_clear) Buffer text = {0};
    int code = text_file_read(path, CONFIG_MAX_BYTES, &text, error);
    if (code < 0)
        return code;
    normalise_spacing(text.data);

    /* Debian's inih takes these at run time. Its defaults cut lines at 200 bytes, and would read
     * an indented key as more of the value above it. */
    ini_max_line = CONFIG_MAX_BYTES;
    ini_use_stack = false;
    ini_allow_realloc = true;
    ini_allow_multiline = false;
    ini_stop_on_first_error = true;
    ini_inline_comment_prefixes = ";#";
    ConfigFile file = {.source.settings = settings};
    int line = ini_parse_string(text.data, on_key, &file);
    if (line != 0)
        return error_set(error, -EINVAL, "%s:%d: %s", path, line,
                         *file.error.text ? file.error.text : "expected NAME = VALUE");
    source_close(&file.source);
    return 0;
}

static int topic_check(const char *setting, const char *name, Error *error) {
    if (!name || (strspn(name, KAFKA_NAME_CHARACTERS) == strlen(name) && strlen(name) <= 200))
        return 0;
    return error_set(error, -EINVAL, "%s: Kafka allows up to 200 letters, digits, '.', '_' and '-'",
                     setting);
}

/* After a source: a gateway that only this source named yields to brokers that any has named. */
static bool choose_route(Settings *settings, bool had_url) {
    if (!had_url && row_in(settings->given, setting_find("brokers", strlen("brokers"))))
        settings->url = NULL;
    return settings->url != NULL;
}

int settings_finish(Settings *settings, Error *error) {
    bool has_url = settings->url != NULL;
    int code = read_environment(settings, error);
    has_url = choose_route(settings, has_url);
    if (code == 0 && settings->config)
        code = read_config(settings, error);
    choose_route(settings, has_url);
    if (code == 0)
        code = topic_check("topic-prefix", settings->topic_prefix, error);
    if (code == 0)
        code = topic_check("audit-topic", settings->audit_topic, error);
    if (code < 0)
        return code;
    if (settings->output_framing == FRAMING_CONFLUENT && !settings->schema_registry)
        return error_set(error, -EINVAL, "output-framing: confluent needs schema-registry");
    if (!settings->group)
        settings->group = arena_printf(&settings->arena, "%s.workers", settings->topic_prefix);
    return 0;
}
