/* A result as a model reads it: MCP's text and image blocks. */
#pragma once

#include "common/model/result.h"
#include "producer-cli/client/input/large_data.h"

/* The `collect` globs of the image types that models accept. */
json_t *content_image_globs(void);

/* A text block. Bytes that are not UTF-8 are replaced. */
json_t *content_text(Bytes bytes);

/* One text block, then the images that differ from `seen`, a map from path to SHA-256. */
json_t *content_of_result(const Result *result, const json_t *seen, LargeData *large);
