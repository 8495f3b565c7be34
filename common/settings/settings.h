/*
 * Settings of both programs. Each is a flag (--topic-prefix), a variable (MAYFLY_TOPIC_PREFIX)
 * and a configuration key (topic-prefix), in that order of precedence. The table, with defaults
 * and help, is in table.c.
 */
#pragma once

#include <stdio.h>

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/memory.h"

typedef enum Framing { FRAMING_SINGLE_OBJECT, FRAMING_CONFLUENT, FRAMING_BARE } Framing;

/* Text without a default is NULL until set; a number without one is 0. */
typedef struct Settings {
    Arena arena;
    uint64_t given[2]; /* A bit for each row that is set, which weaker sources then leave be. */
    const char *config;

    /* Services. */
    const char *url; /* After settings_finish, NULL unless commands are to go through it. */
    const char *token;
    const char *brokers;
    const char *redis;
    const char *topic_prefix;
    const char *audit_topic;
    const char *group; /* After settings_finish, never NULL. */
    Pairs kafka;       /* librdkafka properties. Of two with one name, the later wins. */
    Framing output_framing;
    bool accept_bare;
    const char *schema_registry;
    const char *schema_registry_ca_file;
    int64_t connect_timeout_ms;
    const char *blob_store;
    const char *s3_endpoint;
    const char *s3_region;
    LogLevel log_level;
    LogFormat log_format;

    /* Running jobs: the worker, and --local. */
    int64_t slots;
    double total_cpus;
    int64_t total_memory_bytes;
    double cpu_overcommit;
    double memory_overcommit;
    const char *state_dir;
    const char *user;
    int64_t first_uid;
    int64_t spare_jails;
    const char *default_image;
    Strings images;
    int64_t max_image_bytes;
    const char *languages;
    const char *runsc;
    bool untrusted_native;
    bool allow_root;
    Strings warm_modules;
    int64_t max_timeout_ms;
    int64_t max_total_timeout_ms;
    double max_cpus;
    int64_t max_memory_bytes;
    int64_t max_processes;
    int64_t max_scratch_bytes;
    int64_t max_disk_bytes;
    int64_t max_output_bytes;
    Strings egress_hosts;
    Strings egress_addresses;
    const char *egress_resolver;
    int64_t egress_max_connections;
    int64_t egress_max_bytes;
    Strings bind_secrets;
    const char *pip_index;
    const char *npm_registry;
    Strings package_hosts;
    int64_t package_cache_bytes;
    int64_t build_cache_bytes;
    bool rebuild_packages;
    int64_t install_timeout_ms;
    int64_t install_memory_bytes;
    int64_t blob_cache_bytes;
    int64_t image_cache_bytes;
    const char *audit_file;

    /* The worker alone. */
    const char *worker_name;
    int64_t read_ahead_bytes;
    int64_t lease_ms;
    int64_t group_timeout_ms;
    int64_t drain_timeout_ms;
    int64_t repeat_memory_ms;
    int64_t index_memory_ms;
    const char *listen;

    /* The gateway alone. */
    const char *tenants;
    const char *tls_cert;
    const char *tls_key;
    Strings callback_hosts;
    int64_t max_body_bytes;
    int64_t max_connections;
    int64_t console_memory_bytes;
    int64_t read_timeout_ms;
} Settings;

typedef enum SettingScope {
    SCOPE_SERVICES = 1,
    SCOPE_JOBS = 2,
    SCOPE_WORKER = 4,
    SCOPE_ALL = 7, /* All that a worker takes. */
    SCOPE_GATEWAY = 8,
} SettingScope;

/* Holds the defaults. */
Settings *settings_new(void);
void settings_free(Settings *settings);
DEFINE_AUTO(Settings, settings_free)

/*
 * Takes the setting at argv[0], if it is one: --name VALUE, --name=VALUE, --switch or
 * -X NAME=VALUE. `argv` ends with NULL. Returns how many arguments it used, 0 if this is no
 * setting, or an error. A value that holds a credential is overwritten in `argv`, to keep it from
 * `ps`.
 */
int settings_take_flag(Settings *settings, char **argv, Error *error);

/*
 * After the flags: reads the environment and the configuration file. An unknown MAYFLY_* variable
 * is an error, except MAYFLY_SECRET_*, MAYFLY_LOCAL_* (deploy/local's) and MAYFLY_TEST_*.
 * MAYFLY_KAFKA_SASL_PASSWORD sets the librdkafka property sasl.password, and so on.
 */
int settings_finish(Settings *settings, Error *error);

struct Nearest;
/* Offers each flag's name, without its dashes. */
void settings_offer_names(struct Nearest *nearest);
/* Help lines for the settings in `scopes`. */
void settings_print_help(FILE *out, SettingScope scopes);
/* The values in force as a configuration file, with credentials hidden. */
void settings_print(FILE *out, const Settings *settings);
/* A configuration file with every setting explained and commented out. */
void settings_print_example(FILE *out);
