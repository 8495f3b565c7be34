/*
 * The system-call filter: a broad list of what is allowed. The rest fails with an errno, and only
 * a call through another ABI kills. It is compiled once, and each job loads the same program.
 */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

struct sock_fprog filter_compile(void);
/* Whether the call is allowed, at least with some arguments. */
bool filter_lists(const char *name);
