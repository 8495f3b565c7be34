/* Files and folders of this machine, as entries of a job's `files`. */
#pragma once

#include <jansson.h>

#include "producer-cli/client/input/large_data.h"

typedef struct HostFiles {
    LargeData *large;
    size_t inline_bytes; /* How much has gone into the job itself so far. */
} HostFiles;

/* Adds PATH[:NAME] to the JSON object `files`. In a folder, links that lead out are left out. */
int host_files_add(HostFiles *host, json_t *files, const char *given, Error *error);
