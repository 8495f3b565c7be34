/*
 * Where each session's audit records are, so that listing one does not read them all.
 *
 * The index is made by reading the audit topic, and says how far it has read. Whoever uses it reads
 * on from there, so an answer is complete whatever Redis has lost. It is one key, the sorted set
 * "PREFIX:v1:sessions:TOPIC", and so is never lost in part. Its members are:
 *
 *   HASH:PARTITION:BLOCK  The session whose SHA-256 starts so has a record in these 256 offsets.
 *   @OFFSET:TIME ...      For each partition, the last record that was read; or -1:0. A topic that
 *                         no longer has one of them has changed, and the index starts afresh.
 */
#pragma once

#include "common/base/pool.h"
#include "common/kafka/reader.h"
#include "common/redis/redis.h"

typedef struct SessionIndex {
    Redis *redis;
    Reader *reader;
    const char *prefix;
    const char *topic; /* Of the audit records. */
    Pool *pool;        /* Unless NULL, an update ends when this closes. */
} SessionIndex;

typedef int SessionVisit(const rd_kafka_message_t *message, void *context, Error *error);

/* Visits each record that has the session's header. It blocks, and works without Redis too. */
int session_index_each(const SessionIndex *index, const char *session, SessionVisit *visit,
                       void *context, Error *error);

/*
 * Whether the caller should update it now: it exists or may be created, it has room, and nobody
 * has had a turn for `rest_ms`. The key "PREFIX:v1:indexing:TOPIC" marks a turn.
 */
bool session_index_take_turn(const SessionIndex *index, bool may_create, int rest_ms);

/* Only brings the index up to date. It stops early if Redis fails, or another has got ahead. */
int session_index_update(const SessionIndex *index, Error *error);
