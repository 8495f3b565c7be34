/* A bare record does not name its schema, so one that an earlier release wrote is found by trial.
 */
#pragma once

#include "common/avro/schema.h"

/*
 * Makes the latest earlier edition of `own` that `value` conforms to, or returns NULL. A field's
 * "since" gives the edition that added it. The first is 1.
 */
Schema *bare_earlier_writer(const Schema *own, Bytes value);
