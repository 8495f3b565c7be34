/*
 * Matches many globs at once, one name at a time, as a walk goes down a tree. Within a name the
 * rules are the shell's; "**" stands for any number of folders; a folder that matches brings all
 * that it holds.
 */
#pragma once

#include "common/base/memory.h"

/* Every glob's names in a row, with a NULL after each glob. */
typedef Strings Globs;

/* A position has one flag for each item of the Globs: whether the path so far can lead there. */
Globs globs_split(Strings patterns, Arena *arena);
void globs_start(Globs globs, bool *position);
/* Sets `to` to the position after `name`. Returns false if nothing at or below it can match. */
bool globs_step(Globs globs, const bool *from, const char *name, bool *to);
bool globs_matched(Globs globs, const bool *position);
