/*
 * The files from which programs learn how many CPUs there are. An image's root describes one, so
 * only a job with more has to wait for its own.
 */
#pragma once

/* Once the jail is open: how many its keeper has given it. */
unsigned cpus_count(void);
/* Fills a folder that is to be /sys. */
void cpus_describe(const char *sys, unsigned count);
/* In init. Covers the files of /proc that list CPUs, and /sys too unless the count is one. */
void cpus_show(unsigned count);
