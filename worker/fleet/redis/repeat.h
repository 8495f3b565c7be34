/*
 * A record whose identity already has a verdict. Redis remembers a verdict as the content's hash,
 * and then 'R' and the result's record, or for a large one '@' and its position in Kafka.
 */
#pragma once

#include "worker/fleet/work.h"

typedef struct Repeats Repeats;

Repeats *repeats_new(Fleet *fleet);
void repeats_free(Repeats *repeats);

/* What to remember of a published result. Empty if it binds nothing. */
Bytes repeat_verdict_of(const Work *work, Arena *arena);
/* Concludes, now or later, with the first result again or with a conflict. */
void repeats_answer(Repeats *repeats, Work *work);
