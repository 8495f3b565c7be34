/* The JSON forms of a catalog's rows, and of sums over them. api/openapi.json has the fields. */
#pragma once

#include "producer-cli/gateway/catalog/selection.h"

json_t *figures_of_row(const Selection *selection, const CatalogRow *row);
/* `kind` is ROW_BATCH or ROW_SESSION, whichever the group's rows share. */
json_t *figures_of_group(const Selection *selection, const RowGroup *group, RowText kind);

/* Progress, causes of failure, use of time and memory and, with a `label`, pass@k. */
json_t *figures_summary(const Selection *selection, const char *label, int64_t now_ms);
/* How many jobs ended in each ten seconds of the last ten minutes, and the present rate. */
json_t *figures_throughput(const Selection *selection, int64_t now_ms);
