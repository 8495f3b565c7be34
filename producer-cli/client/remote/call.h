/* Requests to the gateway that the `url` setting names. They block, on any thread. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/avro/container.h"
#include "common/settings/settings.h"

typedef struct RemoteCall {
    const char *method;
    const char *path; /* With its query, both escaped. */
    const json_t *json;
    const int *file; /* Or else the body is the whole of this regular file, if there is one. */
    bool (*is_dropped)(void *context); /* Unless NULL, asked while waiting. True ends the call. */
    void *context;
} RemoteCall;

/*
 * Returns once a successful answer has begun, with a stream of its body, which the caller closes. A
 * body that was cut short is a read error. Fails with -ENOENT for a 404, and with -EAGAIN if the
 * gateway cannot be reached or asks for another try.
 */
int remote_open(const Settings *settings, RemoteCall call, FILE **out, Error *error);
/* The same for a whole answer in JSON. `out` may be NULL. */
int remote_json(const Settings *settings, RemoteCall call, json_t **out, Error *error);

/* Visits each record of an answer in Avro. A visit returns 0 to go on. */
typedef int RemoteVisit(const Schema *writer, Bytes record, void *context, Error *error);
int remote_each(const Settings *settings, const char *path, RemoteVisit *visit, void *context,
                Error *error);

/* For a segment of a path, or a value in a query. */
const char *remote_escape(Arena *arena, const char *text);
/* The path that cancels a job, or with no `id` a batch. */
const char *remote_cancel_path(Arena *arena, const char *batch, const char *id);

DEFINE_AUTO(FILE, fclose)
