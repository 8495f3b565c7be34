/* What --version prints: this release, and the libraries that it runs with. */
#pragma once

#include <stdio.h>

void version_print(FILE *out, const char *program);
