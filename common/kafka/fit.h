/*
 * Keeping records within the size that their topic takes, by moving data to the blob store.
 * Both calls may block, on the broker and on the store. Neither does for a small record.
 */
#pragma once

#include "common/kafka/wire.h"

/*
 * Moves the job's largest inputs until it fits its lane's topic. That changes its hash, but a
 * second call changes nothing. -EMSGSIZE if it cannot be made to fit.
 */
int job_fit(Wire *wire, Producer *producer, Job *job, Error *error);

/*
 * If a result or an audit record is too large, stores its value whole, and gives `record` a short
 * form, in `arena`, whose `overflow` names that blob. -EMSGSIZE if the store fails.
 */
int record_fit(Wire *wire, Producer *producer, Record *record, Arena *arena, Error *error);
