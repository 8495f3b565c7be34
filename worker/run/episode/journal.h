/*
 * An episode's calls, for its audit record. Each is written out through the mailbox before it runs
 * and again when it ends, so that whoever reports a dead worker's episode has them too.
 */
#pragma once

#include "common/store/blob/store.h"
#include "worker/run/episode/switchboard.h"

/* Set the first group in a zeroed CallJournal. */
typedef struct CallJournal {
    Mailbox *mailbox;
    BlobStore *store;
    Arena *arena;
    CallRecords *records;

    size_t bytes;
    bool has_gap; /* A line could not be written out. */
} CallJournal;

/* Returns the call's index. -ENOSPC if the record is full, and -EAGAIN if it cannot be kept now. */
int journal_begin(CallJournal *journal, const EpisodeCall *call, Error *error);
/* Writes out what has been typed into a call so far, unless that is too much to repeat. */
void journal_note_input(CallJournal *journal, size_t index, int fd, size_t size);
/* For all the stdin that came while the call ran. */
void journal_add_input(CallJournal *journal, size_t index, int fd, size_t size);
void journal_end(CallJournal *journal, size_t index, const RunResult *run, Bytes value,
                 const char *output_sha256);
