/*
 * A record whose identity already has a verdict. Redis remembers a verdict as the content's hash,
 * and then 'R' and the result's record, or for a large one '@' and its position in Kafka.
 */
#pragma once

#include <event2/event.h>

#include "worker/fleet/work.h"

typedef struct Repeats Repeats;

Repeats *repeats_new(struct event_base *loop, const Settings *settings, Wire *wire);
void repeats_free(Repeats *repeats);

/* What to remember of a published result. Empty if it binds nothing. */
Bytes repeat_verdict_of(const Work *work, Arena *arena);
/* Hands over, now or later, the first result again or a conflict. */
typedef void RepeatAnswered(void *context, Work *work, Result *result);
void repeats_answer(Repeats *repeats, Work *work, RepeatAnswered *answered, void *context);
