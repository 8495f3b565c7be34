/* The person who typed the command. Under sudo, the files that we make are theirs, not root's. */
#pragma once

#include <sys/types.h>

/* Their home folder, or NULL. The first answer stands, so ask before giving up root. */
const char *caller_home(void);

/* Gives them a file or folder that was just made. */
int caller_give(int fd);

/* Opens the folder `name` in `dir`, making it if it is missing. Returns the descriptor. */
int caller_enter_folder(int dir, const char *name, int open_flags);

/* The same for a whole path, as mkdir -p does. */
int caller_open_folder(const char *path);

/* Opens a file, making it if it is missing. Returns the descriptor. */
int caller_open_file(const char *path, int open_flags, mode_t mode);
