/* Results counted by status. */
#pragma once

#include "common/model/result.h"

typedef struct Tally {
    size_t by_status[STATUS_COUNT];
    size_t done;
} Tally;

void tally_add(Tally *tally, Status status);
/* How many were rejected, cancelled or ended in error. */
size_t tally_without_verdict(const Tally *tally);
/* Appends "160 ok, 4 failed". */
void tally_describe(const Tally *tally, Buffer *out);
json_t *tally_to_json(const Tally *tally);
