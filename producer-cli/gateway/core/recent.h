/* The latest verdicts that callers will come back for. It only spares a look in the archive. */
#pragma once

#include "common/model/audit.h"

typedef struct Recent Recent;

Recent *recent_new(void);
/* `job` is the job's Avro. */
void recent_add(Recent *recent, Bytes job, const Result *result);
/* A record that has only the job, the result and the time of its end, or NULL. */
Audit *recent_find(const Recent *recent, const char *batch, const char *id);
