/* What Judge0 would say of a submission. */
#pragma once

#include "common/model/audit.h"

#define JUDGE0_DEFAULT_FIELDS "stdout,time,memory,stderr,token,compile_output,message,status"

json_t *judge0_statuses(void);

/* `fields` is "*", or names with commas between them. */
int report_check_fields(const char *fields, Error *error);

/*
 * `audit` needs only the result and `finished_ms`, and is NULL while the job waits or runs. Without
 * `base64`, the report is NULL if one of the fields is not UTF-8.
 */
json_t *report_submission(const char *token, const Audit *audit, const char *fields, bool base64);
