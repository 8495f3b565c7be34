/* mayfly-worker: the command line and the life of the process. */
#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <string.h>

#include "common/base/text.h"
#include "common/kafka/client.h"
#include "common/version.h"
#include "worker/fleet/fleet.h"
#include "worker/jail/client/jail.h"
#include "worker/usage.h"

enum { EXIT_USAGE = 2, GOODBYE_TIMEOUT_S = 2 };

static void print_help(void) {
    printf("Usage: mayfly-worker [options]\n\n%s\n\nExample:\n  %s\n\nOptions:\n", WORKER_DETAILS,
           WORKER_EXAMPLE);
    for (size_t i = 0; i < COUNT_OF(options); i++)
        printf("  --%s\n        %s\n", options[i].name, options[i].help);
    printf("\nSettings, each also a MAYFLY_* variable and a configuration key:\n");
    settings_print_help(stdout, SCOPE_ALL);
}

static int take_option(char *argument, Action *action, Error *error) {
    if (text_equal(argument, "-h")) {
        *action = ACTION_HELP;
        return 1;
    }
    if (argument[0] != '-')
        return error_set(error, -EINVAL, "only options are expected; see mayfly-worker --help");
    argument[strcspn(argument, "=")] = '\0'; /* The value may be a credential. */
    Nearest nearest = {.typed = argument + strspn(argument, "-")};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (text_starts_with(argument, "--") && text_equal(argument + 2, options[i].name)) {
            *action = options[i].action;
            return 1;
        }
        nearest_offer(&nearest, options[i].name);
    }
    settings_offer_names(&nearest);
    if (nearest.best)
        return error_set(error, -EINVAL, "unknown option %s; did you mean --%s?", argument,
                         nearest.best);
    return error_set(error, -EINVAL, "unknown option %s; see mayfly-worker --help", argument);
}

static int read_arguments(char **argv, Settings *settings, Action *action, Error *error) {
    while (*argv) {
        int used = settings_take_flag(settings, argv, error);
        if (used == 0)
            used = take_option(*argv, action, error);
        if (used < 0)
            return used;
        argv += used;
    }
    if (*action > ACTION_CHECK)
        return 0;
    int r = settings_finish(settings, error);
    if (r < 0)
        return r;
    if (!settings->user)
        settings->user = getpwnam("mayfly") ? "mayfly" : "nobody";
    if (*action == ACTION_SERVE)
        log_configure(settings->log_level, settings->log_format);
    if ((r = fleet_check_settings(settings, error)) < 0 || *action == ACTION_SERVE)
        return r;
    /* A start makes these two checks later: it may not run librdkafka while it is root. */
    r = jail_user_find(settings->user, &(JailUser){0}, error);
    return r < 0 ? r : kafka_check_settings(settings, error);
}

static void prepare_process(void) {
    (void)signal(SIGPIPE, SIG_IGN);
    /* Left alone, glibc keeps a heap for each thread, and keeps large buffers once it saw one. */
    mallopt(M_ARENA_MAX, 4);
    mallopt(M_MMAP_THRESHOLD, 512 * KIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
}

static volatile sig_atomic_t exit_code;

static void on_goodbye_timeout(UNUSED int signal) {
    _exit(exit_code);
}

static int serve(const Settings *settings) {
    prepare_process();
    Fleet *fleet;
    Error error;
    if (fleet_new(settings, &fleet, &error) < 0) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    exit_code = fleet_run(fleet);
    /* All that is left is courtesy, which is not worth waiting for a service that is away. */
    (void)signal(SIGALRM, on_goodbye_timeout);
    alarm(GOODBYE_TIMEOUT_S);
    fleet_free(fleet);
    return exit_code;
}

int main(UNUSED int argc, char **argv) {
    AUTO(settings_free) Settings *settings = settings_new();
    Action action = ACTION_SERVE;
    Error error;
    if (read_arguments(argv + 1, settings, &action, &error) < 0) {
        log_error("%s", error.text);
        return EXIT_USAGE;
    }
    if (action == ACTION_SERVE)
        return serve(settings);
    if (action == ACTION_CHECK)
        settings_print(stdout, settings);
    else if (action == ACTION_EXAMPLE)
        settings_print_example(stdout);
    else if (action == ACTION_VERSION)
        version_print(stdout, "mayfly-worker");
    else
        print_help();
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
