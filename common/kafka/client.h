/* librdkafka clients, set up Mayfly's way: its defaults, the user's -X, and one log. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "common/base/error.h"
#include "common/model/value.h"
#include "common/settings/settings.h"

enum {
    /* Any topic takes a record, or a batch of records, of this size without being asked. */
    KAFKA_SMALL_BYTES = 64 * 1024,
    /* The limit of a broker on which nobody has set one. */
    KAFKA_STOCK_RECORD_BYTES = 1024 * 1024,
    /* How long a request waits for a cluster that has already been reached. */
    KAFKA_TIMEOUT_MS = 6000,
};

/*
 * Makes a configuration from, in rising precedence: Mayfly's defaults for `type`, `defaults`, the
 * user's -X, and `fixed`, which the user may not contradict. Both lists end with a zeroed Pair and
 * may be NULL. A default that this librdkafka does not know is left out. A property that would
 * clash with another is moved to the nearest value that does not.
 *
 * Consumers are read_committed, commit nothing by themselves and start at the earliest offset.
 * Producers wait for all replicas, do not linger and partition as Java does.
 */
int kafka_config_new(const Settings *settings, rd_kafka_type_t type, const Pair *defaults,
                     const Pair *fixed, rd_kafka_conf_t **config, Error *error);
/* The same for a producer, which is transactional unless `transactional_id` is NULL. */
int kafka_producer_config_new(const Settings *settings, const char *transactional_id,
                              rd_kafka_conf_t **config, Error *error);

/*
 * Takes over `config`, even on failure. The caller may have set callbacks and an opaque on it.
 * Free the client with rd_kafka_destroy().
 */
int kafka_client_new(rd_kafka_type_t type, rd_kafka_conf_t *config, rd_kafka_t **client,
                     Error *error);
DEFINE_AUTO(rd_kafka_t, rd_kafka_destroy)

/*
 * Makes and drops a client of each kind, with no broker to connect to. Only then does librdkafka
 * check properties against each other, and read the files that they name.
 */
int kafka_check_settings(const Settings *settings, Error *error);

/*
 * Words a failed request: its cause, with the last connection failure that the library logged
 * (refused, TLS, login), and the fix. `action` is like "read mayfly.jobs". Returns a negative
 * errno.
 */
int kafka_error(rd_kafka_t *client, rd_kafka_resp_err_t code, const char *action, Error *error);

/* The value of a numeric property that the client was made with. */
int64_t kafka_property(rd_kafka_t *client, const char *name);

/* Whether connections are failing over a login or a certificate, which waiting will not mend. */
bool kafka_is_refusing(void);
