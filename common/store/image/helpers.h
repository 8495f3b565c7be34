/*
 * The two programs that handle an image's untrusted bytes: skopeo and mayfly-unpack. When root
 * imports, each runs under a uid of its own, just below those of the jails.
 */
#pragma once

#include "common/base/digest.h"
#include "common/settings/settings.h"
#include "common/store/tree.h"

enum { HELPER_EXIT_BAD_INPUT = 65 };

typedef struct Unpacked {
    Sha256 sha256; /* Of the archive without its compression. */
    TreeSize size; /* Is added to. */
    uint64_t programs;
} Unpacked;

/* Makes a layer's folder, as in layers.h, from a tar archive that may be compressed. */
int helper_unpack(const Settings *settings, int archive_fd, int dir_fd, TreeSize limit,
                  bool keeps_archive, Unpacked *out, Error *error);

/* Runs the credential helper `name` as the caller, and gathers all that it prints. */
int helper_ask_login(const char *name, const char *server, Buffer *output, Error *error);

#define PULLED_FOLDER "pulled"

/* Pulls from a registry into PULLED_FOLDER under `dir_fd`, in skopeo's `dir` layout. `dir_fd` is
 * also its home, where it looks for logins. */
int helper_pull(const Settings *settings, const char *reference, int dir_fd, uint64_t max_bytes,
                Error *error);

/* Whether a reference's registry is on this machine, where Docker too does without TLS. */
bool reference_is_on_loopback(const char *reference);
