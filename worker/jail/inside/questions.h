/*
 * The calls that a job's filter holds until init has answered, because a fixed rule cannot: which
 * CPUs the job may use, whether it may take another lock, and whose threads it may stop.
 * Init does this work within the job's cgroup. Without init there is no job, so none goes unasked.
 */
#pragma once

#include "worker/jail/protocol/terms.h"

/* Takes the descriptor that came with LISTEN. */
void questions_listen(int fd);
/* Until this is called, the job has one CPU. */
void questions_limit(const JailLimits *limits);
/*
 * Answers until one of the descriptors is readable, and returns it. Returns -1 after `timeout_ms`
 * of silence. `other_fd` and `timeout_ms` may be -1, for none.
 */
int questions_answer_until(int fd, int other_fd, int timeout_ms);
