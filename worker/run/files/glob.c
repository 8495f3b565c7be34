#include "worker/run/files/glob.h"

#include <fnmatch.h>
#include <string.h>

#include "common/base/text.h"

Globs globs_split(Strings patterns, Arena *arena) {
    Globs globs = {0};
    FOR_EACH (pattern, patterns) {
        char *rest = (char *)arena_text(arena, *pattern);
        for (const char *name; (name = strsep(&rest, "/"));)
            if (*name && !text_equal(name, "."))
                *LIST_ADD(arena, &globs) = name;
        *LIST_ADD(arena, &globs) = NULL;
    }
    return globs;
}

/* "**" may stand for no folder at all. */
static void pass_wildcards(Globs globs, bool *position) {
    for (size_t i = 0; i < globs.count; i++)
        if (position[i] && text_equal(globs.items[i], "**"))
            position[i + 1] = true;
}

void globs_start(Globs globs, bool *position) {
    for (size_t i = 0; i < globs.count; i++)
        position[i] = i == 0 || !globs.items[i - 1];
    pass_wildcards(globs, position);
}

bool globs_step(Globs globs, const bool *from, const char *name, bool *to) {
    memset(to, 0, globs.count * sizeof *to);
    for (size_t i = 0; i < globs.count; i++) {
        const char *part = globs.items[i];
        if (from[i] && (!part || text_equal(part, "**")))
            to[i] |= !part || name[0] != '.';
        else if (from[i] && fnmatch(part, name, FNM_PERIOD) == 0)
            to[i + 1] = true;
    }
    pass_wildcards(globs, to);
    return memchr(to, true, globs.count) != NULL;
}

bool globs_matched(Globs globs, const bool *position) {
    for (size_t i = 0; i < globs.count; i++)
        if (position[i] && !globs.items[i])
            return true;
    return false;
}
