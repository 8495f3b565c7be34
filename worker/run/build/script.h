/* A language's shell scripts as steps, and what their failure means. */
#pragma once

#include "worker/run/step/step.h"

/* Where in its scratch a script leaves what it makes. */
#define SCRIPT_OUT ".build"

/* A step that runs `script`, with an empty SCRIPT_OUT. Words added to its argv become "$@". */
Step script_step(StepKind kind, const Language *language, const char *script, const Limits *limits,
                 Arena *arena);

/* The line of a compiler's output that is most worth quoting, escaped. May be empty. */
const char *script_complaint(Bytes errors, Arena *arena);

/* Says in `verdict` what a build that did not succeed means for the job. */
void script_explain(const RunResult *build, Arena *texts, RunResult *verdict);
