/* Showing settings: help, the values in force, and the example configuration. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "common/base/units.h"
#include "common/settings/table.h"

enum { HELP_COLUMN = 30, LINE_WIDTH = 100 };

char *setting_variable(const char *name) {
    char *variable = xasprintf("MAYFLY_%s", name);
    for (char *c = variable; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return variable;
}

bool property_is_credential(const char *name) {
    static const char *const signs[] = {"password", "passphrase", "secret", "key.pem", ".config"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strcasestr(name, signs[i]))
            return true;
    return false;
}

void url_hide_credentials(char *url) {
    char *scheme = strstr(url, "://"), *at = strrchr(url, '@');
    char *start = scheme && at && scheme < at ? scheme + 3 : url;
    char *option = strstr(url, "password=");
    if (option) {
        option += strlen("password=");
        memset(option, '*', strcspn(option, "&"));
    }
    if (at)
        memset(start, '*', (size_t)(at - start));
}

/* Prints `text` from column strlen(margin), starting each further line with `margin`. */
static void print_wrapped(FILE *out, const char *margin, const char *text) {
    size_t width = LINE_WIDTH - strlen(margin);
    const char *space;
    while (strlen(text) > width && (space = memrchr(text, ' ', width + 1))) {
        fprintf(out, "%.*s\n%s", (int)(space - text), text, margin);
        text = space + 1;
    }
    fprintf(out, "%s\n", text);
}

static void print_help_row(FILE *out, const char *flag, const char *help) {
    AUTO(free) char *margin = xasprintf("%*s", HELP_COLUMN, "");
    if (strlen(flag) > HELP_COLUMN - 4)
        fprintf(out, "  %s\n%s", flag, margin);
    else
        fprintf(out, "  %-*s", HELP_COLUMN - 2, flag);
    print_wrapped(out, margin, help);
}

void settings_print_help(FILE *out, SettingScope scopes) {
    for (const Setting *s = settings_table; s < settings_table + settings_table_size; s++) {
        if (!(s->scope & scopes))
            continue;
        AUTO(free)
        char *flag = xasprintf("--%s%s%s", s->name, s->hint ? " " : "", s->hint ? s->hint : "");
        AUTO(free)
        char *help = s->fallback && s->kind != SETTING_SWITCH
                         ? xasprintf("%s Default: %s.", s->help, s->fallback)
                         : xstrdup(s->help);
        print_help_row(out, flag, help);
    }
    if (scopes & SCOPE_SERVICES)
        print_help_row(out, "-X NAME=VALUE", "A librdkafka property.");
}

/* Appends nothing for a setting that has no value. */
static void value_append(Buffer *out, const Setting *setting, const void *member) {
    const int64_t *whole = member;
    switch (setting->kind) {
    case SETTING_TEXT:
    case SETTING_URL:
        buffer_printf(out, "%s", *(const char *const *)member ? *(const char *const *)member : "");
        if (setting->kind == SETTING_URL)
            url_hide_credentials(out->data);
        break;
    case SETTING_SECRET:
        buffer_printf(out, "%s", *(const char *const *)member ? "********" : "");
        break;
    case SETTING_LIST:
        FOR_EACH (item, *(const Strings *)member)
            buffer_printf(out, "%s%s", out->size ? "," : "", *item);
        break;
    case SETTING_SWITCH:
        buffer_printf(out, "%s", *(const bool *)member ? "true" : "false");
        break;
    case SETTING_CHOICE: {
        const char *word = setting->hint;
        for (int i = 0; i < *(const int *)member; i++)
            word += strcspn(word, "|") + 1;
        buffer_append(out, word, strcspn(word, "|"));
        break;
    }
    case SETTING_NUMBER:
        if (*(const double *)member > 0)
            buffer_printf(out, "%g", *(const double *)member);
        break;
    case SETTING_COUNT:
        if (*whole || setting->fallback)
            buffer_printf(out, "%" PRId64, *whole);
        break;
    case SETTING_DURATION:
    case SETTING_SIZE:
        if (*whole || setting->fallback)
            buffer_printf(out, "%s",
                          (setting->kind == SETTING_SIZE ? size_text : duration_text)(*whole).text);
        break;
    }
}

static bool belongs_in_file(const Setting *setting) {
    return setting->offset != offsetof(Settings, config);
}

void settings_print(FILE *out, const Settings *settings) {
    for (const Setting *s = settings_table; s < settings_table + settings_table_size; s++) {
        AUTO(buffer_clear) Buffer value = {0};
        value_append(&value, s, (const char *)settings + s->offset);
        if (value.size && belongs_in_file(s))
            fprintf(out, "%s = %s\n", s->name, value.data);
    }
    if (settings->kafka.count)
        fputs("\n[kafka]\n", out);
    FOR_EACH (property, settings->kafka)
        fprintf(out, "%s = %s\n", property->name,
                property_is_credential(property->name) ? "********" : property->value);
}

void settings_print_example(FILE *out) {
    fputs("# Mayfly's settings, each with its default or the form of its value.\n"
          "# A MAYFLY_* variable overrides a line here, and a flag overrides both.\n",
          out);
    for (const Setting *s = settings_table; s < settings_table + settings_table_size; s++) {
        if (!belongs_in_file(s))
            continue;
        fputs("\n# ", out);
        print_wrapped(out, "# ", s->help);
        if (s->kind == SETTING_CHOICE)
            fprintf(out, "# One of %s.\n", s->hint);
        fprintf(out, "#%s = %s\n", s->name, s->fallback ? s->fallback : s->hint);
    }
    fputs("\n# librdkafka properties, as -X gives them. Keep passwords in the environment:\n"
          "# MAYFLY_KAFKA_SASL_PASSWORD sets sasl.password.\n"
          "#[kafka]\n"
          "#security.protocol = SASL_SSL\n",
          out);
}
