/*
 * An image's root: a mount namespace that holds the image, read-only, and nothing of the host.
 * It is built once, and each jail starts from a copy. Because that copy belongs to a new user
 * namespace, the kernel locks its flags: not even the jail's init can make it writable.
 */
#pragma once

#define ROOT_PROC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

/* Returns the namespace, or -1 after sending FAILED to `channel`. An empty digest is the host. */
int root_build(const char *state_dir, const char *digest, int channel);
