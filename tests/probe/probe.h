/*
 * The probe looks at a jail from inside. Each argument is one step, VERB or VERB:ARGUMENT, and
 * gives one line of JSON: {"step", "error", "text"}, where "error" is an errno's name or "".
 * It only reports; the tests hold the right answers.
 */
#pragma once

#include <stdio.h>

#include "common/base/scope.h"

typedef struct Verb {
    const char *name;
    /* Returns a negative number with errno set, as a system call does. */
    long (*run)(const char *argument, FILE *out);
} Verb;

/* Each table ends with a zeroed row. */
extern const Verb look_verbs[];    /* Harmless even with no jail around them. */
extern const Verb call_verbs[];    /* Likewise. */
extern const Verb exhaust_verbs[]; /* Each uses up a resource, to the bound in its argument. */

static inline long number_of(const char *text) {
    return strtol(text, NULL, 0);
}
