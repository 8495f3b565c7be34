/* Running an audited job again. */
#pragma once

#include "common/model/audit.h"
#include "producer-cli/client/report/difference.h"

/* A new job with no id or batch. -EINVAL if the record is of nothing that can be repeated. */
int replay_job(const Audit *audit, Job **out, Error *error);
bool replay_image_changed(const Result *before, const Result *after);
/* {"match", "image_changed", "differences", "result"}. */
json_t *replay_to_json(const Result *before, const Result *after, Differences differences);
