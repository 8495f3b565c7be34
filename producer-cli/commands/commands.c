#include "producer-cli/commands/commands.h"

/* A row for each command, in the order of --help. ROW(x) is command_x, from the file x.c. */
#define EACH_COMMAND(ROW)                                                                          \
    ROW(run)                                                                                       \
    ROW(submit)                                                                                    \
    ROW(results)                                                                                   \
    ROW(batches)                                                                                   \
    ROW(status)                                                                                    \
    ROW(cancel)                                                                                    \
    ROW(show)                                                                                      \
    ROW(log)                                                                                       \
    ROW(replay)                                                                                    \
    ROW(shell)                                                                                     \
    ROW(start)                                                                                     \
    ROW(exec)                                                                                      \
    ROW(cp)                                                                                        \
    ROW(stop)                                                                                      \
    ROW(ps)                                                                                        \
    ROW(tail)                                                                                      \
    ROW(init)                                                                                      \
    ROW(doctor)                                                                                    \
    ROW(image_import)                                                                              \
    ROW(image_ls)                                                                                  \
    ROW(image_push)                                                                                \
    ROW(image_rm)                                                                                  \
    ROW(serve)                                                                                     \
    ROW(token)                                                                                     \
    ROW(gc)                                                                                        \
    ROW(mcp)                                                                                       \
    ROW(pipe)

#define DECLARE(name) extern const Command command_##name;
#define ADDRESS(name) &command_##name,

EACH_COMMAND(DECLARE)

const Command *const commands[] = {EACH_COMMAND(ADDRESS) NULL};
