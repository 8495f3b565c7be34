/* Starting a call, feeding it, hearing it and stopping it. */
#pragma once

#include "worker/run/episode/visit.h"

/*
 * Checks a caller's message, records the call and starts it. Otherwise it returns NULL and sets
 * `refusal`, or leaves that NULL if the caller should ask again.
 */
Visit *visit_start(Premises *premises, json_t *request, unsigned slot, json_t **refusal);
void visit_free(Visit *visit);

/* Takes an `input` message, and returns the reply. */
json_t *visit_take_input(Visit *visit, const json_t *message);
/* Takes a frame of its slot. Returns whether the call is over. */
bool visit_hear(Visit *visit, ServeType type, Bytes body);
void visit_stop(Visit *visit, VisitStop cause);
/* Gives it more time, for as long as the episode could not attend to it. */
void visit_excuse(Visit *visit, int64_t stalled_ms);
/* Does what is due. Returns when to call it again, or -1 if the server does not obey. */
int64_t visit_tend(Visit *visit, int64_t now_ms);

/* An unnamed file on the worker's disk, or a negative errno. */
int visit_make_file(const Visit *visit, Error *error);
