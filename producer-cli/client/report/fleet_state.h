/* A fleet's workers and backlog, as `mayfly status --json` prints them. */
#pragma once

#include "producer-cli/client/cluster/backlog.h"

/* It blocks. */
int fleet_state_read(Cluster *cluster, json_t **out, Error *error);

/* `workers` is as from board_list_workers(). Each that lacks one gets a count, "busy". */
json_t *fleet_state_of(json_t *workers, Backlog backlog);
