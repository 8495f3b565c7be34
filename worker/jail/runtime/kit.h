/*
 * The parts of the launcher that run in other programs: the init inside gVisor, and the hook in a
 * warm interpreter. They are compiled in, and laid out on a small tmpfs in a private namespace.
 */
#pragma once

#include "worker/jail/inside/filter.h"

#define KIT "/sys" /* Every image has it, and no program in it. */
#define KIT_FILTER KIT "/filter"
#define KIT_PRELOAD KIT "/preload" /* Where each image's /etc/ld.so.preload points. */

typedef enum KitPart {
    KIT_GUEST_INIT,
    KIT_GUEST_STATX,
    KIT_WARM_LIBRARY,
    KIT_WARM_HOOK,
    KIT_WARM_SHELF
} KitPart;

/* Moves to a mount namespace of its own, and mounts KIT there with the filter in it. */
void kit_mount(const Filter *filter);
/* Fills the folder that is to be JAIL_HOOKS. */
void kit_add_hooks(const char *folder);
void kit_add_text(const char *text, const char *path);
void kit_add(KitPart part, const char *path);
