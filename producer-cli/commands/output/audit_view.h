/* An audit record for a person. Everything of the job's making is escaped. */
#pragma once

#include "common/model/audit.h"

/* What ran, with what inputs, what it printed, and the hashes. */
void audit_view_print(const Audit *audit);

/* Appends one line: time, status, duration, batch, id and the start of the program. */
void audit_view_line(const Audit *audit, Buffer *out);
