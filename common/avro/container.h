/* Avro object container files. */
#pragma once

#include <stdio.h>

#include "common/avro/schema.h"

typedef struct ContainerReader ContainerReader;

/* Reads the header. `file` is borrowed and need not seek. Codecs: null, deflate, snappy. */
int container_reader_new(FILE *file, ContainerReader **reader, Error *error);
const Schema *container_reader_schema(const ContainerReader *reader);
/*
 * 1 with the next record's bare Avro, valid until the next call; 0 at the end; -ENODATA if the
 * file ends inside a block, as a writer's crash leaves it; another error if it is damaged.
 */
int container_reader_next(ContainerReader *reader, Bytes *record, Error *error);
void container_reader_free(ContainerReader *reader);
DEFINE_AUTO(ContainerReader, container_reader_free)

typedef struct ContainerWriter {
    int fd; /* Borrowed. */
    char sync[16];
} ContainerWriter;

/* Writes a header to `fd`, which may be a pipe. */
int container_start(ContainerWriter *writer, int fd, const Schema *schema, Error *error);
/*
 * Prepares to add to a file that is open with O_RDWR | O_APPEND, writing the header if it is
 * empty and dropping a block that a crash left unfinished. -EPROTO if it has another schema: start
 * a new file then. Processes may share the file, since each block is written under flock.
 */
int container_resume(ContainerWriter *writer, int fd, const Schema *schema, Error *error);
/* Writes `count` records, encoded back to back in `records`, as one block. */
int container_write(const ContainerWriter *writer, Bytes records, size_t count, Error *error);
