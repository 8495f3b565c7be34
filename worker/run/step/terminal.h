/*
 * Joins the caller's terminal to a jail's own. Only bytes and the window's size cross, so the jail
 * never holds the caller's terminal.
 */
#pragma once

#include "worker/run/step/output.h"

/* Asks for a terminal of the caller's size. */
void terminal_describe(const RunTerminal *terminal, JailSpec *spec);

/* Copies both ways until the jail ends. What the jail prints is also its recorded stdout. */
void terminal_relay(const RunTerminal *terminal, Jail *jail, int cancel_fd, Output *output);
