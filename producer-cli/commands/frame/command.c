#include "producer-cli/commands/frame/command.h"

#include <string.h>

#include "common/base/text.h"
#include "common/settings/settings.h"
#include "producer-cli/client/local/rootless.h"

static const Option *find_option(const Command *command, Bytes name, char letter) {
    for (size_t i = 0; i < OPTION_TABLES_MAX && command->options[i]; i++)
        for (const Option *option = command->options[i]; option->name; option++)
            if (letter ? option->letter == letter : bytes_equal(name, bytes_of(option->name)))
                return option;
    return NULL;
}

static int refuse_unknown(Call *call, const char *argument, Error *error) {
    const char *typed = arena_bytes(&call->arena, (Bytes){argument, strcspn(argument, "=")}).data;
    Nearest nearest = {.typed = typed + strspn(typed, "-")};
    for (size_t i = 0; i < OPTION_TABLES_MAX && call->command->options[i]; i++)
        for (const Option *option = call->command->options[i]; option->name; option++)
            nearest_offer(&nearest, option->name);
    settings_offer_names(&nearest);
    if (nearest.best && strlen(nearest.typed) > 1)
        return error_set(error, -EINVAL, "unknown option %s; did you mean --%s?", typed,
                         nearest.best);
    return error_set(error, -EINVAL, "unknown option %s; see 'mayfly %s --help'", typed,
                     call->command->name);
}

/* Returns how many arguments the option used. */
static int take_option(Call *call, char **arguments, Error *error) { // NOLINT(misc-no-recursion)
    const char *argument = arguments[0];
    const Option *option;
    const char *attached;
    if (argument[1] == '-') {
        size_t size = strcspn(argument + 2, "=");
        option = find_option(call->command, (Bytes){argument + 2, size}, 0);
        attached = argument[2 + size] ? argument + 3 + size : NULL;
    } else {
        option = find_option(call->command, (Bytes){0}, argument[1]);
        attached = argument[2] ? argument + 2 + (argument[2] == '=') : NULL;
    }
    if (!option) {
        int used = settings_take_flag(call->settings, arguments, error);
        return used ? used : refuse_unknown(call, argument, error);
    }
    if (!option->value && attached && argument[1] == '-')
        return error_set(error, -EINVAL, "--%s takes no value", option->name);
    if (!option->value && attached) { /* Several letters, as in -it. */
        if (!find_option(call->command, (Bytes){0}, argument[2]))
            return refuse_unknown(call, argument, error);
        *LIST_ADD(&call->arena, &call->options) = (Pair){option->name, ""};
        char *rest = (char *)arena_printf(&call->arena, "-%s", argument + 2);
        return take_option(call, (char *[]){rest, arguments[1], NULL}, error);
    }
    const char *value = !option->value ? "" : attached ? attached : arguments[1];
    if (!value || (option->value && !value[0]))
        return error_set(error, -EINVAL, "--%s needs a value: --%s %s", option->name, option->name,
                         option->value);
    *LIST_ADD(&call->arena, &call->options) = (Pair){option->name, value};
    return option->value && !attached ? 2 : 1;
}

static int check_operands(const Call *call, Error *error) {
    const Command *command = call->command;
    if (call->operands.count < command->operands_min)
        return error_set(error, -EINVAL, "%s needs %s; see 'mayfly %s --help'", command->name,
                         command->operands, command->name);
    if (call->operands.count > command->operands_max)
        return error_set(error, -EINVAL, "unexpected argument '%s'; see 'mayfly %s --help'",
                         call->operands.items[command->operands_max], command->name);
    return 0;
}

int call_parse(Call *call, const Command *command, char **arguments, Error *error) {
    *call = (Call){.command = command, .settings = settings_new()};
    for (bool options_ended = false; *arguments;) {
        const char *argument = *arguments;
        int used = 1;
        if (options_ended || argument[0] != '-' || !argument[1]) {
            *LIST_ADD(&call->arena, &call->operands) = argument;
            options_ended |= command->runs_program;
        } else if (text_equal(argument, "--")) {
            options_ended = true;
            call->after_dashes = call->operands.count == 0;
        } else if (text_equal(argument, "--help") || text_equal(argument, "-h")) {
            return 1;
        } else if ((used = take_option(call, arguments, error)) < 0) {
            return used;
        }
        arguments += used;
    }
    int r = check_operands(call, error);
    if (r == 0)
        r = settings_finish(call->settings, error);
    if (call_has(call, "local"))
        call->settings->url = NULL;
    if (r == 0 && call_has(call, "local"))
        rootless_adapt_settings(call->settings, &call->arena);
    return r;
}

void call_clear(Call *call) {
    if (call->settings)
        settings_free(call->settings);
    arena_clear(&call->arena);
}

bool command_offers(const Command *command, const char *option) {
    return find_option(command, bytes_of(option), 0) != NULL;
}

bool call_has(const Call *call, const char *option) {
    return call_value(call, option) != NULL;
}

const char *call_value(const Call *call, const char *option) {
    return pairs_find(call->options, option);
}

Strings call_values(Call *call, const char *option) {
    Strings values = {0};
    FOR_EACH (given, call->options)
        if (text_equal(given->name, option))
            *LIST_ADD(&call->arena, &values) = given->value;
    return values;
}
