/* The batches whose senders wrote a manifest. Listing them reads no job and no result. */
#pragma once

#include "producer-cli/client/records/history.h"

/*
 * A new array, the latest first, of {"batch", "jobs", "sent", "updated"}. `sent` is false while a
 * sender has more. `updated` is when one last wrote, in RFC 3339, or null. It blocks.
 */
int batch_list_read(History *history, json_t **out, Error *error);
