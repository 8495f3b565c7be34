/* mayfly: finds the command that its arguments name, and runs it. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "common/base/text.h"
#include "common/settings/settings.h"
#include "common/version.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/commands/commands.h"
#include "producer-cli/commands/frame/help.h"
#include "producer-cli/commands/output/print.h"

/* How many of `words` spell the command's name: 0, 1 or 2. */
static int match(const Command *command, char **words) {
    size_t size = strcspn(command->name, " ");
    if (!bytes_equal((Bytes){command->name, size}, bytes_of(words[0])))
        return 0;
    if (!command->name[size])
        return 1;
    return text_equal(command->name + size + 1, words[1]) ? 2 : 0;
}

static int run_command(const Command *command, char **arguments) {
    Call call;
    Error error = {0};
    int r = call_parse(&call, command, arguments, &error);
    if (r > 0) {
        help_print_command(stdout, command);
        r = 0;
    } else if (r == 0) {
        LogLevel level = call.settings->log_level;
        log_configure(level == LEVEL_INFO ? LEVEL_WARNING : level, FORMAT_COMMAND);
        r = command->run(&call, &error);
    }
    if (r == 0)
        r = print_flush(&error);
    bool suggest_local =
        r == -EHOSTUNREACH && command_offers(command, "local") && !call_has(&call, "local");
    call_clear(&call);
    if (r >= 0)
        return r;
    if (r == -EPIPE)
        return EXIT_SIGNAL_BASE + SIGPIPE; /* Whoever was reading has seen enough. */
    say("%s%s", error.text, suggest_local ? "; or add --local to use only this machine" : "");
    if (interrupt_signal())
        return EXIT_SIGNAL_BASE + interrupt_signal();
    return command->runs_program ? EXIT_MAYFLY : EXIT_UNUSABLE;
}

static bool asks_for_help(const char *word) {
    return text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help");
}

static int explain_unknown(char **words, bool help) {
    AUTO(free) char *group = xasprintf("%s ", words[0]);
    Nearest nearest = {.typed = words[0]};
    for (const Command *const *command = commands; *command; command++) {
        nearest_offer(&nearest, (*command)->name);
        if (!text_starts_with((*command)->name, group))
            continue;
        help |= asks_for_help(words[1]);
        help_print_commands(help ? stdout : stderr, commands, group);
        return help ? 0 : EXIT_UNUSABLE;
    }
    if (nearest.best)
        say("unknown command '%s'; did you mean '%s'?", words[0], nearest.best);
    else
        say("unknown command '%s'; see 'mayfly --help'", words[0]);
    return EXIT_UNUSABLE;
}

/* Finds the command's name, which settings may precede, and moves it to the front. */
static void hoist_command(char **words) {
    for (size_t at = 1; words[0][0] == '-' && words[at]; at++) {
        for (const Command *const *command = commands; *command; command++) {
            size_t count = (size_t)match(*command, words + at);
            char *name[2] = {words[at], words[at + 1]};
            if (count == 0)
                continue;
            memmove((void *)(words + count), (void *)words, at * sizeof *words);
            memcpy((void *)words, (void *)name, count * sizeof *words);
            return;
        }
    }
}

/* With a standard descriptor closed, the next socket would be taken for it. */
static void open_standard_descriptors(void) {
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_UNUSABLE);
}

int main(int argc, char **argv) {
    open_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    bool help = argc > 1 && asks_for_help(argv[1]);
    char **words = argv + (argc > 0) + help;
    if (!words[0]) {
        help_print_commands(help ? stdout : stderr, commands, "");
        return help ? 0 : EXIT_UNUSABLE;
    }
    if (text_equal(words[0], "--version") || text_equal(words[0], "version")) {
        version_print(stdout, "mayfly");
        return 0;
    }
    if (help && text_equal(words[0], "settings")) {
        help_print_settings(stdout);
        return 0;
    }
    hoist_command(words);
    for (const Command *const *command = commands; *command; command++) {
        int count = match(*command, words);
        if (count)
            return run_command(*command, help ? (char *[]){"--help", NULL} : words + count);
    }
    return explain_unknown(words, help);
}
