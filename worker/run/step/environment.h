/* A step's environment variables, and the values that follow from its limits. */
#pragma once

#include "worker/run/step/context.h"

/* What a step adds to the variables that every jail has. Later members win. */
typedef struct Variables {
    Pairs offered;      /* The job may change these. */
    Pairs chosen;       /* The job's own `env`. */
    Pairs search_paths; /* Each goes at the front of its variable's list of folders. */
    Pairs fixed;
    bool has_own_user; /* The jail looks up HOME and USER, unless they are set. */
} Variables;

/* What a language's commands and variables may refer to, but for the names of files. */
Pairs environment_placeholders(const StepContext *context, const Limits *limits, Arena *arena);

/* The whole environment, as NAME=value. `language` may be NULL. */
Strings environment_of(const StepContext *context, const Language *language, const Limits *limits,
                       const Variables *variables, Arena *arena);

/* The part of it that owes nothing to the job, nor to other languages. */
Strings environment_shared(const StepContext *context, const Language *language,
                           const Limits *limits, Arena *arena);
