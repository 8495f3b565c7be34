/* A result as a model reads it: MCP's text and image blocks. */
#pragma once

#include "common/model/result.h"
#include "producer-cli/client/input/large_data.h"

/* In base64 this is 4 MiB, which leaves room under the 5 MB at which model providers refuse one. */
enum { CONTENT_IMAGE_MAX_BYTES = 3 << 20 };

/* The `collect` globs of the image types that models accept. */
json_t *content_image_globs(void);

/* A text block. Bytes that are not UTF-8 are replaced. */
json_t *content_text(Bytes bytes);

/* One text block, then the images that differ from `seen`, a map from path to SHA-256. */
json_t *content_of_result(const Result *result, const json_t *seen, LargeData *large);

/* The same for a reply from an episode. `is_fresh` says that the one before it has gone. */
json_t *content_of_reply(const json_t *reply, LargeData *large, bool is_fresh);
