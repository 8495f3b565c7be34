/* Decides whether a job would behave the same when forked from a shared interpreter. */
#pragma once

#include "worker/jail/client/spec.h"
#include "worker/jail/protocol/protocol.h"

/* Fills in kind->warm, or leaves it empty for a job that has to run cold. */
void jail_warm_describe(const JailSpec *spec, JailKind *kind);
