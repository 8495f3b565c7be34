/*
 * The run_code tool of one conversation. A call's job is the operator's template plus the few
 * fields that the model may give, none of which can loosen the jail. A snapshot carries the working
 * directory from each job to the next.
 */
#pragma once

#include "common/model/result.h"
#include "producer-cli/client/input/large_data.h"

#define TOOL_NAME "run_code"

typedef struct Tool Tool;

/* `template` is a job's JSON without a program. `settings` must outlive the tool. */
int tool_new(Tool **out, const json_t *template, const Settings *settings, Error *error);
void tool_free(Tool *tool);
DEFINE_AUTO(Tool, tool_free)

/* The session that every job is tagged with. */
const char *tool_session(const Tool *tool);

/* Appends sentences on the network, the secrets, the limits and the input files. */
void tool_append_terms(const Tool *tool, Buffer *text);
/* An episode on the same terms, ready to send. */
int tool_make_episode(Tool *tool, Job **job, Error *error);
LargeData *tool_large_data(Tool *tool);

/* The entry for tools/list. */
json_t *tool_describe(const Tool *tool);

/* The job for one call, ready to send. The error is worded for the model. */
int tool_make_job(Tool *tool, json_t *arguments, Job **job, Error *error);

/* The answer to the latest call. Its files become the conversation's. */
json_t *tool_answer(Tool *tool, const Result *result);
/* How many jobs it has made. Their ids count from 1. */
unsigned long tool_calls(const Tool *tool);
/* Goes on after `calls` jobs, if that is further. `files`, unless NULL, is the last that saved any.
 */
void tool_resume(Tool *tool, unsigned long calls, const Result *files);
/* The answer to a call that could not run. */
json_t *tool_failure(const char *cause);
