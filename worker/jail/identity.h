/*
 * Host uids that no other jail has, of any launcher. The kernel numbers live namespaces densely and
 * uniquely, across all containers. So holding one is a claim on a number that needs no lock file,
 * and that ends with its holder.
 */
#pragma once

#include <sys/stat.h>

#include "worker/jail/must.h"

enum {
    IDENTITY_FIRST = 0x70000000, /* Above the ranges that distributions and systemd hand out. */
    IDENTITY_PAIRS = 1 << 24,
};

/* The first of the two uids that go with a namespace that the caller made for the purpose. */
static inline uid_t identity_of(int namespace) {
    struct stat claim;
    must(fstat(namespace, &claim), "identify a namespace");
    return IDENTITY_FIRST + 2 * (uid_t)(claim.st_ino % IDENTITY_PAIRS);
}
