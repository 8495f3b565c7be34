/* A summary for a person. It is made from the JSON form, so that the two cannot disagree. */
#pragma once

#include <jansson.h>

/* `summary` is from summary_of_batch. */
void summary_view_print(json_t *summary);
