#include "producer-cli/commands/frame/help.h"

#include <string.h>

#include "common/base/text.h"
#include "common/settings/settings.h"

enum { HELP_COLUMN = 30 };

void help_print_commands(FILE *out, const Command *const *commands, const char *group) {
    fputs("Usage: mayfly COMMAND [options]\n\n"
          "Run untrusted code, each job in a fresh jail, on a fleet or on this machine.\n\n"
          "Commands:\n",
          out);
    for (; *commands; commands++)
        if (text_starts_with((*commands)->name, group))
            fprintf(out, "  %-14s %s\n", (*commands)->name, (*commands)->summary);
    fputs("\nOptions:\n"
          "  -h, --help     Show this help. Each command has its own\n"
          "      --version  Show the versions of Mayfly and its libraries\n\n"
          "Example:\n"
          "  mayfly run -- python3 -c 'print(6 * 7)'\n"
          "  mayfly submit jobs.jsonl > results.jsonl\n",
          out);
}

static void print_option(FILE *out, const Option *option) {
    int width = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
    width += fprintf(out, "--%s", option->name);
    if (option->value)
        width += fprintf(out, " %s", option->value);
    fprintf(out, "%*s%s\n", width + 2 < HELP_COLUMN ? HELP_COLUMN - width : 2, "", option->help);
}

void help_print_command(FILE *out, const Command *command) {
    bool has_operands = command->operands && command->operands[0];
    fprintf(out, "Usage: mayfly %s [options]%s%s\n\n%s.\n", command->name, has_operands ? " " : "",
            has_operands ? command->operands : "", command->summary);
    if (command->details)
        fprintf(out, "\n%s%s", command->details,
                text_ends_with(command->details, "\n") ? "" : "\n");

    fputs("\nOptions:\n", out);
    for (size_t i = 0; i < OPTION_TABLES_MAX && command->options[i]; i++)
        for (const Option *option = command->options[i]; option->name; option++)
            print_option(out, option);
    print_option(out, &(Option){"help", NULL, "Show this help", 'h'});
    fputs("\nSettings such as --brokers and --redis are options too: see 'mayfly help settings'.\n"
          "\nExample:\n",
          out);
    for (const char *line = command->example; *line;) {
        size_t size = strcspn(line, "\n");
        fprintf(out, "  %.*s\n", (int)size, line);
        line += size + (line[size] != '\0');
    }
}

void help_print_settings(FILE *out) {
    fputs("Each setting is a flag (--topic-prefix), a variable (MAYFLY_TOPIC_PREFIX) and a key in\n"
          "the configuration file (topic-prefix), in that order of precedence.\n\nSettings:\n",
          out);
    settings_print_help(out, SCOPE_SERVICES);
    fputs("\nSettings for --local:\n", out);
    settings_print_help(out, SCOPE_JOBS);
    fputs("\nSettings for serve:\n", out);
    settings_print_help(out, SCOPE_GATEWAY);
}
