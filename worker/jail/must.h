/*
 * Failing closed. Each of the launcher's processes does one thing, so a step that fails reports
 * its cause upstream and ends the process. Nothing runs in a jail that is half built.
 */
#pragma once

#include <sys/types.h>

#include "common/base/scope.h"
#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

/* Where this process sends FAILED. */
void must_report_to(int socket);
/* Reports the text as it is. */
_Noreturn void must_fail(int code, const char *format, ...) PRINTF(2);
/* Returns `result`, unless it is negative: then reports "cannot STEP: " and the text for errno. */
int must(long result, const char *step, ...) PRINTF(2);

/* Sends FAILED, and carries on. */
void failure_send(int socket, int code, const char *format, ...) PRINTF(3);

void must_send(int socket, const JailMessage *message);
/* A FAILED message is passed upstream. If the peer has hung up, the process ends quietly. */
JailMessage must_receive(int socket, JailMessageType type);
void must_pair(int sockets[2]);
/* The plan that came with OPEN or START, or else an empty one. */
JailPlan must_map_plan(const JailMessage *request);

/* Formats into an array, or fails. */
#define FORMAT(array, ...) must_format((array), sizeof(array), __VA_ARGS__)
char *must_format(char *out, size_t size, const char *format, ...) PRINTF(3);
