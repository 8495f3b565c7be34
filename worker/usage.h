/* The worker's own options and description, from which --help and the man page follow. */
#pragma once

#define WORKER_DETAILS                                                                             \
    "Takes jobs from Kafka, runs each in a fresh jail, and publishes its result and audit\n"       \
    "record. It starts as root, and drops that before it connects to anything. SIGTERM\n"          \
    "drains it."
#define WORKER_EXAMPLE "sudo mayfly-worker --brokers kafka:9092 --redis redis://redis --listen 9464"

typedef enum Action {
    ACTION_SERVE,
    ACTION_CHECK,
    ACTION_EXAMPLE,
    ACTION_VERSION,
    ACTION_HELP
} Action;

static const struct {
    const char *name;
    Action action;
    const char *help;
} options[] = {
    {"check-config", ACTION_CHECK, "Check the settings, print those in force, and exit."},
    {"example-config", ACTION_EXAMPLE, "Print a configuration file with every setting explained."},
    {"version", ACTION_VERSION, "Print the version, and those of the libraries in use."},
    {"help", ACTION_HELP, "Print this help."},
};
