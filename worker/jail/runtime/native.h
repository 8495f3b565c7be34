/* The command as a child of init, on the host's kernel: started cold, or forked from a template. */
#pragma once

#include "worker/jail/runtime/runtime.h"

void native_prepare(RuntimeState *state);
void native_start(RuntimeState *state, const JailMessage *request);
JailOutcome native_wait(RuntimeState *state, uint64_t started_us);
