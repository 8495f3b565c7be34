/* Every command of `mayfly`. Each is defined in the file of its name. */
#pragma once

#include "producer-cli/commands/frame/command.h"

/* In the order of --help, up to a NULL. */
extern const Command *const commands[];
