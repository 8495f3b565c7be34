/*
 * The board: what workers and clients tell each other through Redis. Kafka is the record, so all
 * of it may be lost, and every key expires. Version 1 of the layout, with P for "PREFIX:v1:" and
 * JOB for "N:BATCH:ID", where N is the batch's length in bytes (0 and "" for no batch):
 *
 *   P cancel-batch:BATCH  hash    "TOPIC:PARTITION" -> the first offset that is not cancelled, and
 *                                 "TOPIC:PARTITION@THAT" -> the first timestamp that is not, if
 * known P cancel-job:JOB      hash    the same P cancel-stamp        string  changes with each
 * cancellation, so that workers look again P audit:JOB           string  "TOPIC:PARTITION:OFFSET"
 * of the job's latest audit record P latest:ID           string  the same, in whichever batch P
 * workers             zset    name -> when its report goes stale P worker:NAME         string  its
 * report, as JSON P open:ADDRESS        hash    of an episode or a job that streams: `tenant`,
 * `batch`, and `at`, which is its worker's TOKEN or, once it has ended, a reply P alive:TOKEN
 * string  lasts while that worker does P inbox:TOKEN         list    callers' messages to it P
 * replies:CALLER      list    its messages to one caller P calls:JOB           list    an episode's
 * journal, until its audit record is in Kafka
 *
 * session_index.h has two more. The scripts in worker/fleet/redis list those only for workers.
 */
#pragma once

#include <jansson.h>

#include "common/model/result.h"

typedef struct Redis Redis;

/* As long as the topics keep a job, so that a cancellation outlasts any backlog. */
#define BOARD_CANCEL_MEMORY_MS (90LL * 24 * 3600 * 1000)

/* "PREFIX:v1:KIND", with ":NAME" unless that is NULL. */
const char *board_key(Arena *arena, const char *prefix, const char *kind, const char *name);
/* JOB, and the key with that name. `batch` may be NULL. */
const char *board_job_name(Arena *arena, const char *batch, const char *id);
const char *board_job_key(Arena *arena, const char *prefix, const char *kind, const char *batch,
                          const char *id);

/* "TOPIC:PARTITION:OFFSET", and back. */
const char *board_position_text(Arena *arena, Source position);
bool board_position_parse(Bytes text, Arena *arena, Source *position);

/*
 * Cancels one job, or with no `id` the batch. It covers the records below `ends`: give the end
 * offset of every partition of both job topics, or just the offset after a record that you sent.
 * Unless `before_ms` is 0, it covers only records with earlier timestamps.
 */
int board_cancel(Redis *redis, const char *prefix, const char *batch, const char *id,
                 const Source *ends, size_t end_count, int64_t before_ms, Error *error);

/*
 * Where the job's latest audit record is; with no `batch`, in whichever batch. Returns 1 with
 * the topic in `arena`, or 0 if the index does not know. It is a hint: check the record's id.
 */
int board_find_audit(Redis *redis, const char *prefix, const char *batch, const char *id,
                     Arena *arena, Source *position, Error *error);

/*
 * The live workers' reports, at most about a second old, as a new array sorted by name:
 *   {"name", "version", "slots", "partitions", "waiting", "draining", "started_ms",
 *    "running": [{"id", "batch", "episode", "attempt", "started_ms"}]}
 * Times count from 1970. `id` and `batch` come from jobs, so escape them for a terminal.
 */
int board_list_workers(Redis *redis, const char *prefix, json_t **workers, Error *error);
