/*
 * The system-call filter: a broad list of what is allowed. The rest fails with an errno, and only
 * a call through another ABI kills.
 *
 * The kernel compiles a filter each time it is loaded, while one that is inherited costs nothing.
 * So it has two parts. The outer does nearly all the work, and is loaded by the process that makes
 * the jobs. It passes the few calls that build a jail, which each job's inner part then refuses.
 */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

enum { FILTER_LENGTH_MAX = 512 };

typedef struct FilterPart {
    unsigned short length;
    struct sock_filter code[FILTER_LENGTH_MAX];
} FilterPart;

typedef struct Filter {
    FilterPart outer, inner;
    FilterPart keeper; /* The outer part as a keeper loads it, which also passes bpf. */
} Filter;

void filter_compile(Filter *filter);
/* Whether a job may make the call, at least with some arguments. */
bool filter_lists(const char *name);
