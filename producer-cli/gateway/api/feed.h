/* An answer of many records: JSON Lines, or with ?format=avro a container. One thread writes it. */
#pragma once

#include "common/avro/container.h"
#include "producer-cli/gateway/api/exchange.h"

typedef struct Feed {
    const Tenant *tenant;
    const Schema *schema; /* NULL for JSON. */
    ContainerWriter writer;
    int fd;
    bool has_begun;
} Feed;

/*
 * Makes the exchange's answer a stream. With `for_thread` it goes through a pipe, so that writes
 * wait for the caller, and fail once it has gone. Otherwise it goes through a temporary file, and
 * each write needs an http_stream_more(). If it returns false, it has refused the request.
 */
bool feed_open(Feed *feed, Exchange *exchange, const Schema *schema, bool for_thread);
/* Writes the container's header, if there is to be one and it is not there yet. */
int feed_begin(Feed *feed, Error *error);
/* They change the batch's name in what they are given. */
int feed_result(Feed *feed, Result *result, Error *error);
int feed_audit(Feed *feed, Audit *audit, Error *error);

/* Runs `work`, which writes to a feed that is `for_thread`, as a scan. Then it ends the exchange.
 */
void feed_fill(Feed *feed, Exchange *exchange, int (*work)(Exchange *exchange, Error *error));
