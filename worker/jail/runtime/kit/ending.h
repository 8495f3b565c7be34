/* How a warm job's interpreter ends. */
#pragma once

#include <stddef.h>

/* Takes note of the job's script, before it runs. */
void ending_read_script(const void *text, size_t size);
