/* The identity of the `host` image. */
#pragma once

#include "common/base/digest.h"

/* The hash of this machine's list of installed packages. It follows upgrades. Thread-safe. */
Sha256 host_packages_sha256(void);

/* Appends a line "NAME VERSION ARCHITECTURE" for each installed package, sorted by bytes. */
void dpkg_list_installed(const char *status_file_text, Buffer *out);
