/*
 * What a job has changed in its writable root, as an image layer: a tar archive with OCI whiteouts.
 * It is written inside the jail, so the worker treats it as it would any stranger's archive.
 */
#pragma once

#include "worker/jail/protocol/protocol.h"

/* In init, before the job starts. `base` is a view of the image that stays unchanged. */
void changes_watch(int base);
/* Answers a SAVE from a child of init, which says on the request's socket how it went. */
void changes_send(const JailMessage *request);
