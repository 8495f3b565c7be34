/*
 * Host uids that no other jail has, of any launcher. The kernel numbers live namespaces densely and
 * uniquely, across all containers. So holding one is a claim on a number that needs no lock file,
 * and that ends with its holder.
 */
#pragma once

#include <sys/stat.h>

#include "worker/jail/must.h"

enum { IDENTITY_PAIRS = 1 << 22, IDENTITY_BLOCKS = 1 << 12 };

/* The first of the two uids that go with a namespace that the caller made for the purpose. */
static inline uid_t identity_of(uid_t first_uid, int namespace) {
    struct stat claim;
    must(fstat(namespace, &claim), "identify a namespace");
    return first_uid + 2 * (uid_t)(claim.st_ino % IDENTITY_PAIRS);
}

/* The first of the JAIL_IDS that go with a loop device, whose number is such a claim too. */
static inline uid_t identity_block(uid_t first_uid, unsigned device) {
    if (device >= IDENTITY_BLOCKS)
        must_fail(EBUSY, "this host has over %d loop devices in use", IDENTITY_BLOCKS);
    return first_uid + 2 * IDENTITY_PAIRS + device * JAIL_IDS;
}
