/* A zip archive from a caller, as a job's files. Nothing of it touches this machine's disk. */
#pragma once

#include "common/model/job.h"

#define ZIP_MAX_BYTES (10 * MIB) /* Unpacked. */

/* Adds each file as a writable input. It does not check the paths: job_validate() does. */
int zip_add_files(Bytes zip, Job *job, Error *error);
