/*
 * A command of `mayfly`: one table, from which parsing and --help follow. Each lives in a file of
 * its own under commands/ and is listed in main.c. Every command also takes the settings as flags.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/memory.h"

enum {
    EXIT_INCOMPLETE = 1, /* The command worked, and its answer is "no" or "not all". */
    EXIT_UNUSABLE = 2,   /* A bad command line or file, or a service out of reach. */
    EXIT_TIME_LIMIT = 124,
    EXIT_MAYFLY = 125, /* Mayfly's own failure, where lower codes belong to the program. */
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

enum { OPTION_TABLES_MAX = 3, OPERANDS_ANY = 1 << 20 };

/* A table of options ends with a zeroed row. */
typedef struct Option {
    const char *name;  /* Without its dashes. */
    const char *value; /* What --help calls its value, or NULL when it takes none. */
    const char *help;
    char letter;
} Option;

/* One parsed command line. */
typedef struct Call {
    Arena arena;
    const struct Command *command;
    struct Settings *settings;
    Pairs options; /* In the order given. An option without a value has "". */
    Strings operands;
    bool after_dashes; /* "--" came before the first operand. */
} Call;

typedef struct Command {
    const char *name;     /* One word, or two as in "image import". */
    const char *operands; /* As the usage line shows them. */
    const char *summary;  /* One line, with no full stop. */
    const char *details;  /* Optional paragraphs, already wrapped. */
    const char *example;  /* One or more command lines. */
    const Option *options[OPTION_TABLES_MAX];
    size_t operands_min;
    size_t operands_max;
    /* Options end at the first operand, and Mayfly's own failures exit with EXIT_MAYFLY. */
    bool runs_program;
    /* Returns the exit code, or a negative errno, for which main() prints `error`. */
    int (*run)(Call *call, Error *error);
} Command;

/* Parses the arguments after the command's name. Returns 1 when they ask for --help. */
int call_parse(Call *call, const Command *command, char **arguments, Error *error);
void call_clear(Call *call);

bool command_offers(const Command *command, const char *option);
bool call_has(const Call *call, const char *option);
/* The last value given, or NULL. */
const char *call_value(const Call *call, const char *option);
/* Every value given, in order. */
Strings call_values(Call *call, const char *option);
