/* Compares the JSON value of a call with the expected one. */
#pragma once

#include "worker/run/judge/compare.h"

/* NULL if the text is not JSON, or has too many parts. */
json_t *value_load(Bytes text);

/* If they differ, `place` says where in `got`, as in "[2].name". It is empty for the whole. */
bool value_matches(const CompareRules *rules, const json_t *got, const json_t *wanted,
                   Buffer *place);
