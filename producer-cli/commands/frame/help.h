/* --help, from the command tables. */
#pragma once

#include <stdio.h>

#include "producer-cli/commands/frame/command.h"

/* Lists the commands whose names begin with `group`, which may be "". `commands` ends with NULL. */
void help_print_commands(FILE *out, const Command *const *commands, const char *group);
void help_print_command(FILE *out, const Command *command);
void help_print_settings(FILE *out);
