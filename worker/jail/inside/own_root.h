/* What init does in a jail that has a root of its own, with no privilege on the host. */
#pragma once

#include <stdbool.h>

/*
 * Gives the image's files the owners and modes in the list `owners`, which may be -1, and adds
 * what programs expect of a system. Returns -1 and sets errno if the disk is too small for that.
 */
int own_root_prepare(int owners, bool is_writable);
