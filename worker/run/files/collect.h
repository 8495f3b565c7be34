/*
 * Takes the files that a job asked for from its scratch, once its processes are dead. The tree is
 * hostile: nothing but regular files is opened, no link is followed, and every count has a bound.
 */
#pragma once

#include "common/store/blob/store.h"
#include "worker/run/files/scratch.h"

/* Adds to the result's `files` and `skipped_files`. An error is the platform's. */
int collect_files(Scratch *scratch, Strings patterns, BlobStore *store, Error *error);
