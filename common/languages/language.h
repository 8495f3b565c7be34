/* Languages are configuration: languages.ini, and then the operator's file in the same form. */
#pragma once

#include "common/base/error.h"
#include "common/model/value.h"

typedef struct Language {
    const char *name;
    Strings aliases;
    Strings endings;
    const char *file;     /* What the code is called in scratch. */
    const char *prepare;  /* A shell script that runs once per image, and sees no job. Or NULL. */
    const char *speed_up; /* Likewise, but builds can do without what it makes. */
    const char *build;    /* A shell script, or NULL. */
    const char *check;    /* A shell script that exits with 1 for a syntax error, or NULL. */
    Strings run;          /* A command, with placeholders. */
    Strings call;         /* The same for a job with an entry point, if the language can. */
    Pairs env;
    Pairs runtime_env;         /* For every job, since any may start this language's runtime. */
    Pairs search_paths;        /* Each goes at the front of its variable's list of folders. */
    const char *out_of_memory; /* A regular expression, or NULL. */
    const char *uncaught;      /* Likewise. */
    const char *junit;         /* Where in scratch the run leaves a report, or NULL. */
    Limits build_limits;       /* Only those that the language sets. */
} Language;

typedef struct Languages {
    Arena arena;
    LIST(Language) all;
} Languages;

/* Loads the built-in languages, and then `path` unless it is NULL. Not for two threads at once. */
int languages_load(Languages *languages, const char *path, Error *error);
/* Adds to or changes what is loaded. `origin` names the text in errors. */
int languages_parse(Languages *languages, const char *origin, Bytes text, Error *error);
void languages_clear(Languages *languages);

static inline void languages_clear_at_exit(Languages *languages) {
    languages_clear(languages);
}

/* By name or alias, in any case. NULL if there is none. */
const Language *language_find(const Languages *languages, const char *name);
/* By the script's #! line, or else by its ending. NULL if neither is known. */
const Language *language_of_script(const Languages *languages, const char *path, Bytes text);

/* Replaces each {name} that `values` has. */
const char *language_fill(const char *text, Pairs values, Arena *arena);

/*
 * Whether a failed program's stderr says that its runtime could get no more memory, or reports an
 * uncaught error, in words that it cannot have copied from `input`.
 */
bool language_ran_out_of_memory(const Language *language, Bytes errors, Bytes input);
bool language_crashed(const Language *language, Bytes errors, Bytes input);
