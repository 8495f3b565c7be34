/* The identity of the `host` image. */
#pragma once

#include "common/base/digest.h"

/*
 * The hash of a machine's installed packages and its additions. It follows changes to both.
 * `root` is "" for this machine, and must be the same in every call. Thread-safe.
 */
Sha256 host_sha256(const char *root);

/* Appends a line "NAME VERSION ARCHITECTURE" for each installed package, sorted by bytes. */
void dpkg_list_installed(const char *status_file_text, Buffer *out);
