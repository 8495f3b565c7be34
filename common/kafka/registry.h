/* A schema registry with Confluent's HTTP interface. Both calls block, for a few seconds at most.
 */
#pragma once

#include "common/avro/schema.h"
#include "common/settings/settings.h"

/*
 * -EAGAIN unless the registry itself has answered for this id: it may be away, or refuse our
 * login. Any other failure means that the id names no schema that we can use.
 */
int registry_fetch(const Settings *settings, uint32_t id, Schema **schema, Error *error);

/* Registers a schema under its record's full name, or finds it there. */
int registry_register(const Settings *settings, const Schema *schema, uint32_t *id, Error *error);
