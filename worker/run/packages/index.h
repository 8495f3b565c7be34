/* A package index as the operator names it, taken apart into what a jail may see and its login. */
#pragma once

#include "worker/egress/login.h"

typedef struct PackageIndex {
    const char *url;   /* Without the login. */
    const char *host;  /* HOST:PORT. */
    IndexLogin *login; /* NULL if it needs none. */
} PackageIndex;

/* Returns -EINVAL, in words that never quote `text`. */
int package_index_parse(const char *text, Arena *arena, PackageIndex *out, Error *error);

/* Readies the login for one install. Appends the certificate for the installer to trust. */
void package_index_certify(const PackageIndex *index, Buffer *certificate);
