/* Prints the tables of commands, options and settings as JSON, for manuals.py. Never installed. */
#include <jansson.h>

#include "common/settings/table.h"
#include "producer-cli/commands/commands.h"
#include "worker/usage.h"

static json_t *option_to_json(const Option *option, const char *fallback) {
    return json_pack("{ss,ss?,ss,ss,ss?}", "name", option->name, "value", option->value, "help",
                     option->help, "letter", (char[]){option->letter, '\0'}, "default", fallback);
}

static json_t *settings_to_json(SettingScope scopes) {
    json_t *rows = json_array();
    for (const Setting *s = settings_table; s < settings_table + settings_table_size; s++)
        if (s->scope & scopes)
            json_array_append_new(rows, option_to_json(&(Option){s->name, s->hint, s->help},
                                                       s->hint ? s->fallback : NULL));
    return rows;
}

static json_t *command_to_json(const Command *command) {
    json_t *rows = json_array();
    for (size_t i = 0; i < OPTION_TABLES_MAX && command->options[i]; i++)
        for (const Option *option = command->options[i]; option->name; option++)
            json_array_append_new(rows, option_to_json(option, NULL));
    return json_pack("{ss,ss,ss*,ss*,ss,so}", "name", command->name, "summary", command->summary,
                     "operands", command->operands, "details", command->details, "example",
                     command->example, "options", rows);
}

int main(void) {
    json_t *cli = json_array(), *worker = json_array();
    for (const Command *const *command = commands; *command; command++)
        json_array_append_new(cli, command_to_json(*command));
    for (size_t i = 0; i < COUNT_OF(options); i++)
        json_array_append_new(
            worker, option_to_json(&(Option){options[i].name, NULL, options[i].help}, NULL));
    json_auto_t *tables =
        json_pack("{ss,so,so,s{ss,ss,so},so}", "version", MAYFLY_VERSION, "commands", cli,
                  "settings", settings_to_json(SCOPE_SERVICES | SCOPE_JOBS | SCOPE_GATEWAY),
                  "worker", "details", WORKER_DETAILS, "example", WORKER_EXAMPLE, "options", worker,
                  "worker_settings", settings_to_json(SCOPE_ALL));
    return json_dumpf(tables, stdout, 0) < 0;
}
