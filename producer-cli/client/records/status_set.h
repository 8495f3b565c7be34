/* The statuses that a listing is narrowed to. */
#pragma once

#include "common/base/error.h"
#include "common/model/result.h"

/* A zeroed set narrows nothing: it has every status. */
typedef struct StatusSet {
    uint32_t bits;
} StatusSet;

/* Each text is names with commas between them. "not-ok" stands for all but "ok". */
int status_set_parse(StatusSet *set, Strings texts, Error *error);

static inline bool status_set_has(StatusSet set, Status status) {
    return !set.bits || set.bits >> status & 1;
}
