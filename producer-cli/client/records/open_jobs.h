/*
 * The episodes and streaming jobs of --local, in the folder AUDIT-FILE.open, which only its owner
 * can enter. With H for the hash of an address:
 *
 *     H.socket     leads to the worker that has it
 *     H.journal    locked by that worker. Lines of JSON: its names, an episode's job, its calls.
 *     ended/H      the reply to whoever calls too late, for a day
 */
#pragma once

#include <sys/un.h>

#include "common/model/call.h"
#include "common/settings/settings.h"

typedef struct OpenJobName {
    char text[48];
} OpenJobName;

OpenJobName open_job_socket(const char *address);
OpenJobName open_job_journal(const char *address);
OpenJobName open_job_farewell(const char *address);
/* Through the descriptor, since a socket's path can have few bytes. */
struct sockaddr_un open_jobs_socket_address(int folder, const char *name);

/* Both return a descriptor or a negative errno. */
int open_jobs_make_folder(const Settings *settings);
int open_jobs_find_folder(const Settings *settings);

/* Leaves the farewell, and takes the socket away. */
void open_job_end(int folder, const char *address, const char *farewell);
void open_jobs_drop_old_farewells(int folder);

/* A new array of {"id", "batch", "episode", "started_ms"}. */
json_t *open_jobs_list(const Settings *settings);
/* Gives each episode whose worker has died its audit record. Failures are logged. */
void open_jobs_recover(const Settings *settings);
