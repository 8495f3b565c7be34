/*
 * Keeps the session index up to date, so that `mayfly log --session` has little left to read. The
 * workers take turns. A fleet that has no sessions has no index, and reads nothing for it.
 */
#pragma once

#include "common/kafka/topics.h"

struct event_base;

typedef struct Indexer Indexer;

/* All three must outlive it. */
Indexer *indexer_new(struct event_base *loop, const Settings *settings, const Topics *topics);
void indexer_free(Indexer *indexer);

/* Call when a job that has a session is published. */
void indexer_note_session(Indexer *indexer);
