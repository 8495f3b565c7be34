/*
 * Which records an owner takes. It reads each partition to its end at once, so that no backlog can
 * hide a later batch. A record whose flow has no room in its window joins a span of the ledger, and
 * is read a second time when there is room.
 */
#pragma once

#include "worker/delivery/owner.h"

typedef enum Reading {
    READING_SKIP,
    READING_TAKE, /* Call owner_accept(), or show the record again later. */
    READING_HOLD, /* Show it again later. */
} Reading;

bool owner_can_read(const Owner *owner);
/* Whether it holds all that it has room for. */
bool owner_has_read_all(const Owner *owner);

/*
 * Without a `span`, a partition's records must be shown in order, from its committed offset or
 * before. With one, that span's records must be, from its start.
 */
Reading owner_show(Owner *owner, Place place, const Flow *span, Sighting record);
/* Sets the entry's first word. */
void owner_accept(Owner *owner, const Flow *span, OwnerEntry *entry);
/* There is no further record below `offset`: of the span, or for now of the partition. */
void owner_reached(Owner *owner, Place place, const Flow *span, int64_t offset);
/* The next offset that matters, for a reader of the partition that could seek. */
int64_t owner_next_wanted(const Owner *owner, Place place);

/* `has_room` is false for a span that is worth showing only the records that are at hand. */
typedef void SpanVisit(void *context, Place place, Span span, bool has_room);
/* Visits the spans that may move, from another partition each time. `visit` may show records. */
void owner_each_span(Owner *owner, SpanVisit *visit, void *context);
