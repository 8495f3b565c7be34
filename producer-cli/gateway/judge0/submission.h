/*
 * A Judge0 submission as a job. Its token is the job's id, and its options are kept in a label, so
 * that any gateway can describe it from the job's record alone.
 */
#pragma once

#include "common/model/job.h"

#define JUDGE0_BATCH "judge0"
#define JUDGE0_LABEL "judge0"

typedef struct Judge0Language {
    int id;
    const char *name;
    const char *ours;
    bool is_compiled;
} Judge0Language;

/* Ends with a zeroed row. */
extern const Judge0Language judge0_languages[];
/* NULL for an id that is not there. */
const Judge0Language *judge0_language(json_int_t id);

/* The limits and switches of /config_info, as a new object. */
json_t *submission_config(void);

/* The error reads "FIELD: cause". */
int submission_to_job(json_t *json, bool base64, Job **out, Error *error);
