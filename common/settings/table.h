/* The rows from which parsing, help and the example configuration follow. */
#pragma once

#include "common/settings/settings.h"

typedef enum SettingKind {
    SETTING_TEXT,
    SETTING_URL, /* Text that may hold a password. */
    SETTING_SECRET,
    SETTING_LIST,
    SETTING_SWITCH,
    SETTING_CHOICE, /* One of the words in `hint`, stored as its position. */
    SETTING_COUNT,
    SETTING_NUMBER,
    SETTING_DURATION,
    SETTING_SIZE,
} SettingKind;

typedef struct Setting {
    const char *name;
    SettingScope scope;
    SettingKind kind;
    size_t offset;
    const char *hint;     /* What the value is called in help. */
    const char *fallback; /* The default, as a user would write it. */
    const char *help;
    double least; /* For numbers, with `most`. If both are 0, any positive value will do. */
    double most;
} Setting;

extern const Setting settings_table[];
extern const size_t settings_table_size;

/* MAYFLY_TOPIC_PREFIX for topic-prefix. The caller frees it. */
char *setting_variable(const char *name);
/* Whether a librdkafka property's value must not be shown. */
bool property_is_credential(const char *name);
/* Overwrites the user and password, if the URL has them, with asterisks. */
void url_hide_credentials(char *url);
