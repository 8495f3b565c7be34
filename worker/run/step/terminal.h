/*
 * Joins the caller's terminal to a jail's own. Only bytes and the window's size cross, so the jail
 * never holds the caller's terminal.
 */
#pragma once

#include "worker/jail/client/jail.h"
#include "worker/run/step/output.h"

typedef struct RunTerminal {
    int input_fd; /* A terminal. It is in raw mode while the shell runs. */
    int output_fd;
    int resize_fd;   /* A signalfd for SIGWINCH. */
    Strings command; /* Runs in place of the job's own. */
} RunTerminal;

/* Asks for a terminal of the caller's size. */
void terminal_describe(const RunTerminal *terminal, JailCommand *command);

/* Copies both ways until the jail ends. What the jail prints is also its recorded stdout. */
void terminal_relay(const RunTerminal *terminal, Jail *jail, int cancel_fd, Output *output);
