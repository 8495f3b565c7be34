/*
 * Host uids that no other jail has, of any launcher. The kernel numbers live namespaces densely and
 * uniquely, across all containers. So holding one is a claim on a number that needs no lock file,
 * and that ends with its holder.
 */
#pragma once

#include <sys/stat.h>

#include "worker/jail/must.h"

enum { IDENTITY_PAIRS = 1 << 22 };

/* The first of the two uids that go with a namespace that the caller made for the purpose. */
static inline uid_t identity_of(uid_t first_uid, int namespace) {
    struct stat claim;
    must(fstat(namespace, &claim), "identify a namespace");
    return first_uid + 2 * (uid_t)(claim.st_ino % IDENTITY_PAIRS);
}
