/* What a file's path says of it in a folder of tests: input or answer, and of which case. */
#pragma once

#include "common/base/memory.h"

typedef enum CaseRole { CASE_INPUT, CASE_ANSWER, CASE_NEITHER } CaseRole;

typedef struct CaseName {
    CaseRole role;
    const char *close; /* The path without the ending and the folders that tell the role. */
    const char *loose; /* Also without such a word in the name, as in "input07.txt". */
} CaseName;

/* `path` is relative to the folder. */
CaseName case_name_of(const char *path, Arena *arena);

/* Like strcmp, but "2" comes before "10", and letter case only breaks ties. */
int case_name_compare(const char *a, const char *b);
